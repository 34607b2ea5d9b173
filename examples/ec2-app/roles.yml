# Printed by `towpath policy`. Deploy it beside the installation, with CAPABILITY_NAMED_IAM, as the
# stack towpath-pipeline-ec2-app; `towpath register` does that unless it is given a role.
AWSTemplateFormatVersion: "2010-09-09"
Description: The roles of the towpath pipeline ec2-app.

Parameters:
  Installation:
    Type: String
    Default: "towpath"
    Description: The name of the installation's stack.
  PermissionsBoundary:
    Type: String
    Default: ""
    Description: The ARN of a managed policy, if every role of this account must have one as its boundary.
  PermissionsBoundaryName:
    Type: String
    Default: ""
    Description: Or the name of that policy in this account, which suits a StackSet.

Conditions:
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  HasBoundaryName: !Not [!Equals [!Ref PermissionsBoundaryName, ""]]

Resources:
  # towpath's functions assume this role to read the source, drive steps and enter environments.
  PipelineRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub towpath-pipeline-ec2-app-${AWS::Region}
      PermissionsBoundary: !If
        - HasBoundaryName
        - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:policy/${PermissionsBoundaryName}
        - !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          # The roles are named in a condition, because trust in them as principals would break if they were
          # recreated.
          - Effect: Allow
            Action: sts:AssumeRole
            Principal:
              AWS: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:root
            Condition:
              ArnEquals:
                aws:PrincipalArn:
                  - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${Installation}-${AWS::Region}-api
                  - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${Installation}-${AWS::Region}-driver
                  - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${Installation}-${AWS::Region}-source
      Policies:
        - PolicyName: steps
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - codebuild:BatchGetBuilds
                  - codebuild:BatchGetProjects
                  - codebuild:ListBuildsForProject
                  - codebuild:StartBuild
                  - codebuild:StopBuild
                Resource:
                  - !Sub "arn:${AWS::Partition}:codebuild:${AWS::Region}:${AWS::AccountId}:project/ec2-app"
                  - !Sub "arn:${AWS::Partition}:codebuild:${AWS::Region}:${AWS::AccountId}:project/towpath-pipeline-ec2-app"
              - Effect: Allow
                Action:
                  - codecommit:GetBranch
                  - codecommit:GetCommit
                  - codecommit:GetRepository
                  - codecommit:GitPull
                  - codecommit:GetPullRequest
                  - codecommit:ListPullRequests
                Resource:
                  - !Sub "arn:${AWS::Partition}:codecommit:${AWS::Region}:${AWS::AccountId}:ec2-app"
              - Effect: Allow
                Action:
                  - codedeploy:BatchGetDeploymentTargets
                  - codedeploy:ListDeploymentTargets
                  - codedeploy:StopDeployment
                Resource:
                  - "*"
              - Effect: Allow
                Action:
                  - codedeploy:BatchGetDeployments
                  - codedeploy:CreateDeployment
                  - codedeploy:GetDeployment
                  - codedeploy:GetDeploymentGroup
                  - codedeploy:ListDeployments
                Resource:
                  - !Sub "arn:${AWS::Partition}:codedeploy:${AWS::Region}:${AWS::AccountId}:deploymentgroup:ec2-app/web"
              - Effect: Allow
                Action:
                  - codedeploy:GetApplicationRevision
                  - codedeploy:RegisterApplicationRevision
                Resource:
                  - !Sub "arn:${AWS::Partition}:codedeploy:${AWS::Region}:${AWS::AccountId}:application:ec2-app"
              - Effect: Allow
                Action:
                  - codedeploy:GetDeploymentConfig
                Resource:
                  - !Sub "arn:${AWS::Partition}:codedeploy:${AWS::Region}:${AWS::AccountId}:deploymentconfig:*"
              - Effect: Allow
                Action:
                  - logs:GetLogEvents
                Resource:
                  - !Sub "arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/codebuild/ec2-app:*"
                  - !Sub "arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/codebuild/towpath-pipeline-ec2-app:*"
              - Effect: Allow
                Action:
                  - s3:GetObject
                  - s3:PutObject
                  - s3:ListMultipartUploadParts
                Resource:
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/bundles/ec2-app/*"
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/staging/ec2-app/in/*"
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/staging/ec2-app/out/*"
              - Effect: Allow
                Action:
                  - s3:ListBucket
                  - s3:ListBucketMultipartUploads
                Resource:
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}"
              - Sid: KeysOfBuckets
                Effect: Allow
                Action: [kms:Decrypt, kms:GenerateDataKey]
                Resource: "*"
                Condition:
                  StringLike:
                    kms:ViaService: s3.*
                    kms:EncryptionContext:aws:s3:arn:
                      - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}"
                      - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/*"
              - Sid: KeysOfRepositories
                Effect: Allow
                Action: [kms:Decrypt, kms:DescribeKey, kms:Encrypt, kms:GenerateDataKey*, kms:ReEncrypt*]
                Resource: "*"
                Condition:
                  StringLike:
                    kms:ViaService: codecommit.*
              # A function that is named at run time may be granted as `*`. That must exclude towpath's own functions,
              # because a direct caller of the api function could claim to be anyone.
              - Effect: Deny
                Action: lambda:InvokeFunction
                Resource: "*"
                Condition:
                  StringEquals:
                    aws:ResourceTag/towpath:managed: "true"

  # The commands of `run` steps act as this role, and as no other.
  CommandsRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If
        - HasBoundaryName
        - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:policy/${PermissionsBoundaryName}
        - !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: codebuild.amazonaws.com}
            Condition:
              ArnEquals:
                aws:SourceArn: !Sub arn:${AWS::Partition}:codebuild:${AWS::Region}:${AWS::AccountId}:project/towpath-pipeline-ec2-app
      Policies:
        - PolicyName: commands
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - logs:CreateLogGroup
                  - logs:CreateLogStream
                  - logs:PutLogEvents
                Resource:
                  - !Sub "arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/codebuild/towpath-pipeline-ec2-app:*"
              - Effect: Allow
                Action:
                  - s3:GetBucketAcl
                  - s3:GetBucketLocation
                Resource:
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}"
              - Effect: Allow
                Action:
                  - s3:GetObject
                  - s3:GetObjectVersion
                Resource:
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/pipelines/ec2-app/images/*"
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/pipelines/ec2-app/runs/*"
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/pipelines/ec2-app/sources/*"
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/staging/ec2-app/in/*"
              - Effect: Allow
                Action:
                  - s3:PutObject
                Resource:
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/staging/ec2-app/out/*"
              - Sid: KeysOfBuckets
                Effect: Allow
                Action: [kms:Decrypt, kms:GenerateDataKey]
                Resource: "*"
                Condition:
                  StringLike:
                    kms:ViaService: s3.*
                    kms:EncryptionContext:aws:s3:arn:
                      - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}"
                      - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/*"

  CommandsProject:
    Type: AWS::CodeBuild::Project
    Properties:
      Name: towpath-pipeline-ec2-app
      ServiceRole: !GetAtt CommandsRole.Arn
      Environment:
        Type: LINUX_CONTAINER
        ComputeType: BUILD_GENERAL1_SMALL
        Image: aws/codebuild/standard:7.0
      # Each build overrides the source, the buildspec and the artifacts.
      Source:
        Type: NO_SOURCE
        BuildSpec: '{"version": "0.2", "phases": {"build": {"commands": ["echo Only towpath starts this project; false"]}}}'
      Artifacts: {Type: NO_ARTIFACTS}

  CommandsLog:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: /aws/codebuild/towpath-pipeline-ec2-app
      RetentionInDays: 90

  # This role and its policy are for your own CodeBuild projects.
  CodeBuildRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If
        - HasBoundaryName
        - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:policy/${PermissionsBoundaryName}
        - !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: codebuild.amazonaws.com}
            Condition:
              StringEquals:
                aws:SourceAccount: !Ref AWS::AccountId
      ManagedPolicyArns: [!Ref CodeBuildPolicy]

  CodeBuildPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - logs:CreateLogGroup
              - logs:CreateLogStream
              - logs:PutLogEvents
            Resource:
              - !Sub "arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/codebuild/ec2-app:*"
          - Effect: Allow
            Action:
              - s3:GetBucketAcl
              - s3:GetBucketLocation
            Resource:
              - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}"
          - Effect: Allow
            Action:
              - s3:GetObject
              - s3:GetObjectVersion
            Resource:
              - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/pipelines/ec2-app/images/*"
              - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/pipelines/ec2-app/runs/*"
              - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/pipelines/ec2-app/sources/*"
              - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/staging/ec2-app/in/*"
          - Effect: Allow
            Action:
              - s3:PutObject
            Resource:
              - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/staging/ec2-app/out/*"
          - Sid: KeysOfBuckets
            Effect: Allow
            Action: [kms:Decrypt, kms:GenerateDataKey]
            Resource: "*"
            Condition:
              StringLike:
                kms:ViaService: s3.*
                kms:EncryptionContext:aws:s3:arn:
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}"
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/*"

  CodeDeployRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If
        - HasBoundaryName
        - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:policy/${PermissionsBoundaryName}
        - !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: codedeploy.amazonaws.com}
      ManagedPolicyArns:
        - !Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSCodeDeployRole"

  # The CodeDeploy agent fetches bundles as its instance's role.
  InstanceRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If
        - HasBoundaryName
        - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:policy/${PermissionsBoundaryName}
        - !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: ec2.amazonaws.com}
      ManagedPolicyArns: [!Ref InstancePolicy]

  InstancePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - s3:GetObject
            Resource:
              - !Sub "arn:${AWS::Partition}:s3:::aws-codedeploy-${AWS::Region}/*"
          - Effect: Allow
            Action:
              - s3:GetObject
              - s3:GetObjectVersion
            Resource:
              - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/bundles/ec2-app/*"
          - Sid: KeysOfBuckets
            Effect: Allow
            Action: [kms:Decrypt]
            Resource: "*"
            Condition:
              StringLike:
                kms:ViaService: s3.*
                kms:EncryptionContext:aws:s3:arn:
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}"
                  - !Sub "arn:${AWS::Partition}:s3:::${Installation}-${AWS::AccountId}-${AWS::Region}/*"
                  - !Sub "arn:${AWS::Partition}:s3:::aws-codedeploy-${AWS::Region}"
                  - !Sub "arn:${AWS::Partition}:s3:::aws-codedeploy-${AWS::Region}/*"

  InstanceProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref InstanceRole]

  # Auto Scaling checks that whoever copies a group may launch instances from its launch template.
  CodeDeployLaunchPolicy:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: launches
      Roles: [!Ref CodeDeployRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [ec2:CreateTags, ec2:RunInstances]
            Resource: "*"
          - Effect: Allow
            Action: iam:PassRole
            Resource: !GetAtt InstanceRole.Arn
            Condition: {StringEquals: {iam:PassedToService: ec2.amazonaws.com}}

Outputs:
  PipelineRoleArn:
    Description: For `towpath register --role`, and for the environment template.
    Value: !GetAtt PipelineRole.Arn
  CommandsRoleName:
    Description: Attach to it whatever your commands need.
    Value: !Ref CommandsRole
  CodeBuildRoleArn:
    Description: The service role for a new project.
    Value: !GetAtt CodeBuildRole.Arn
  CodeBuildPolicyArn:
    Description: Attach it to the service role of a project that already has one.
    Value: !Ref CodeBuildPolicy
  CodeDeployRoleArn:
    Description: The service role for the deployment groups.
    Value: !GetAtt CodeDeployRole.Arn
  InstanceProfileArn:
    Description: The profile for new instances.
    Value: !GetAtt InstanceProfile.Arn
  InstancePolicyArn:
    Description: Attach it to the role of instances that already have one.
    Value: !Ref InstancePolicy
