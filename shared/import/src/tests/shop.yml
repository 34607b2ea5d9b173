AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  Repository: {Type: String}
  Stage: {Type: String, Default: test, AllowedValues: [test, live]}
  Regions: {Type: CommaDelimitedList, Default: "eu-west-1, us-east-1"}
  Password: {Type: String, NoEcho: true, Default: hunter2}
Mappings:
  Sizes: {test: {Count: 1}, live: {Count: 6}}
Conditions:
  IsLive: !Equals [!Ref Stage, live]
  Asks: !And [!Condition IsLive, !Not [!Equals [!Ref Password, ""]]]
Resources:
  Pipeline:
    Type: AWS::CodePipeline::Pipeline
    Properties:
      Name: !Sub shop-${Stage}
      Stages:
        - Name: Source
          Actions:
            - Name: Checkout
              ActionTypeId: {Category: Source, Owner: AWS, Provider: CodeCommit, Version: 1}
              Configuration: {RepositoryName: !Ref Repository, BranchName: main, PollForSourceChanges: false}
              OutputArtifacts: [{Name: Code}]
        - Name: Build
          Actions:
            - Name: Pack
              ActionTypeId: {Category: Build, Owner: AWS, Provider: CodeBuild, Version: 1}
              Configuration: {ProjectName: !Ref Project}
              RoleArn: !GetAtt Deployer.Arn
              InputArtifacts: [{Name: Code}]
              OutputArtifacts: [{Name: !Sub "${AWS::StackName}-built"}]
        - !If
          - Asks
          - Name: Review
            Actions:
              - Name: Ask
                ActionTypeId: {Category: Approval, Owner: AWS, Provider: Manual, Version: 1}
          - !Ref AWS::NoValue
        - Name: Deploy
          Actions:
            - Name: App
              ActionTypeId: {Category: Deploy, Owner: AWS, Provider: CloudFormation, Version: 1}
              Region: !Select [1, !Ref Regions]
              Configuration:
                ActionMode: CREATE_UPDATE
                StackName: !Join ["-", [shop, !Ref Stage]]
                TemplatePath: !Sub "${AWS::StackName}-built::app.yml"
                RoleArn: !GetAtt [Deployer, Arn]
                ParameterOverrides:
                  Fn::Sub:
                    - '{"Count": "${Count}", "Bucket": "${Assets}", "Literal": "${!Kept}"}'
                    - Count: !FindInMap [Sizes, !Ref Stage, Count]
      RoleArn: !GetAtt Deployer.Arn
      ArtifactStore: {Type: S3, Location: !Ref Assets}
  Project:
    Type: AWS::CodeBuild::Project
    Properties:
      Name: !Sub shop-build-${Stage}
      TimeoutInMinutes: 120
      Source: {Type: CODEPIPELINE, BuildSpec: ci/build.yml}
  Deployer:
    Type: AWS::IAM::Role
    Properties: {RoleName: shop-deployer}
  Assets:
    Type: AWS::S3::Bucket
