version: 0.0
Resources:
  - TargetService:
      Type: AWS::ECS::Service
      Properties: {TaskDefinition: "shop:2", LoadBalancerInfo: {ContainerName: web, ContainerPort: 80}}
Hooks:
  - BeforeInstall: warm-up
