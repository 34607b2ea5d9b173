Parameters:
  Stage: {Type: String, Default: live}
  Bucket: {Type: String}
Mappings:
  Places: {live: {Regions: "eu-west-1,us-east-1"}}
Conditions:
  Asks: !Or [!Equals [!Ref Stage, live], !Not [!Equals [!Ref Bucket, ""]]]
Resources:
  Pipeline:
    Type: AWS::CodePipeline::Pipeline
    Properties:
      Name: !Sub shop-${Stage}
      RoleArn: !GetAtt Role.Arn
      ArtifactStore: {Type: S3, Location: !Ref Bucket}
      Stages:
        - Name: Source
          Actions:
            - Name: Zip
              ActionTypeId: {Category: Source, Owner: AWS, Provider: S3}
              Configuration: {S3Bucket: !Ref Bucket, S3ObjectKey: shop.zip}
              OutputArtifacts: [{Name: Code}]
        - Name: Stack
          Actions:
            - Name: Prepare
              ActionTypeId: &stack {Category: Deploy, Owner: AWS, Provider: CloudFormation}
              Region: &region !Select [0, !Split [",", !FindInMap [Places, !Ref Stage, Regions]]]
              InputArtifacts: [{Name: Code}]
              Configuration:
                ActionMode: CHANGE_SET_REPLACE
                StackName: &name !Join ["-", [shop, !Ref Stage]]
                ChangeSetName: next
                TemplatePath: Code::app.yml
                ParameterOverrides: '{"Size": "2"}'
            - !If
              - Asks
              - {Name: Ask, RunOrder: 2, ActionTypeId: {Category: Approval, Owner: AWS, Provider: Manual}}
              - !Ref AWS::NoValue
            - Name: Execute
              RunOrder: 3
              ActionTypeId: *stack
              Region: *region
              Configuration: {ActionMode: CHANGE_SET_EXECUTE, StackName: *name, ChangeSetName: next}
        - Name: Site
          Actions:
            - Name: Publish
              ActionTypeId: {Category: Deploy, Owner: AWS, Provider: S3}
              InputArtifacts: [{Name: Code}]
              Configuration: {BucketName: !ImportValue site, Extract: true}
  Role:
    Type: AWS::IAM::Role
