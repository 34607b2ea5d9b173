AWSTemplateFormatVersion: "2010-09-09"
Description: towpath - the functions, queues and rules of an installation

# `towpath deploy` creates this stack after the one in storage.yml. No role here can deploy anything: the functions
# act on users' resources only by assuming a pipeline's role.
#
# Each function may write only the table partitions that its job needs, and none may write `registrations`. A
# transaction's condition checks are limited to the same list, so that a commit is allowed whether IAM evaluates its
# keys one by one or all at once.

Parameters:
  Table:
    Type: String
  Bucket:
    Type: String
  Version:
    Type: String
  Architecture:
    Type: String
    AllowedValues: [arm64, x86_64]
  SourceCode:
    Type: String
    Description: The key of the function's zip in the bucket.
  ProgressCode:
    Type: String
    Description: The key of the function's zip in the bucket.
  DriverCode:
    Type: String
    Description: The key of the function's zip in the bucket.
  LinksCode:
    Type: String
    Description: The key of the function's zip in the bucket.
  ApiCode:
    Type: String
    Description: The key of the function's zip in the bucket.
  GuardCode:
    Type: String
    Description: The key of the function's zip in the bucket.
  GitHubApi:
    Type: String
    Description: For GitHub Enterprise Server, https://HOST/api/v3.
    Default: ""
  LogDays:
    Type: Number
    Default: 30
  RetentionDays:
    Type: Number
    Description: How long runs are kept. 0 is for ever.
    Default: 0
  Metrics:
    Type: String
    Description: Whether to publish CloudWatch metrics of runs, which cost money.
    AllowedValues: ["true", "false"]
    Default: "false"
  Memory:
    Type: Number
    Description: In MB, for the functions that handle sources and artifacts. Some new accounts allow only 512.
    Default: 1024
    MinValue: 512
  DriverConcurrency:
    Type: Number
    Description: How many invocations the wake queue may cause at once. 0 is no limit.
    Default: 0
  SourceConcurrency:
    Type: Number
    Description: How many invocations the source queue may cause at once. 0 is no limit.
    Default: 0
  PublicUrl:
    Type: String
    Description: Whether the links function has its URL, which some organisations forbid.
    AllowedValues: ["true", "false"]
    Default: "true"
  PermissionsBoundary:
    Type: String
    Description: The ARN of the boundary of every role, here and in the stacks of pipelines and guards.
    Default: ""
  KmsKey:
    Type: String
    Description: The ARN of the key that the storage stack was made with. It encrypts the queues and topics too.
    Default: ""

Conditions:
  LimitsDriver: !Not [!Equals [!Ref DriverConcurrency, "0"]]
  LimitsSource: !Not [!Equals [!Ref SourceConcurrency, "0"]]
  HasPublicUrl: !Equals [!Ref PublicUrl, "true"]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  HasKey: !Not [!Equals [!Ref KmsKey, ""]]

Resources:
  # Each service calls KMS on the function's behalf, and only for data that the function's role may read or write
  # anyway.
  KeyPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasKey
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [kms:Decrypt, kms:GenerateDataKey]
            Resource: !Ref KmsKey
            Condition:
              StringLike:
                kms:ViaService: [dynamodb.*, s3.*, sns.*, sqs.*]

  # Each queue's visibility timeout exceeds its function's timeout. A function that cannot handle a message makes it
  # visible again sooner.
  WakeQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-wakes
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKey, !Ref AWS::NoValue]
      VisibilityTimeout: 720
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadQueue.Arn, maxReceiveCount: 12}

  SourceQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-sources
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKey, !Ref AWS::NoValue]
      VisibilityTimeout: 960
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadQueue.Arn, maxReceiveCount: 8}

  DeadQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-dead
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKey, !Ref AWS::NoValue]
      MessageRetentionPeriod: 1209600

  DeadQueueAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-dead-wake-ups
      AlarmDescription: A wake-up failed again and again. The logs of the driver and source functions say why.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt DeadQueue.QueueName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref NoticeTopic]

  NoticeTopic:
    Type: AWS::SNS::Topic
    Properties:
      TopicName: !Sub ${AWS::StackName}-notices
      KmsMasterKeyId: !If [HasKey, !Ref KmsKey, !Ref AWS::NoValue]

  SourceFunction:
    Type: AWS::Lambda::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-source
      Description: Turns a push into a run.
      Runtime: provided.al2023
      Handler: bootstrap
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref SourceCode}
      Role: !GetAtt SourceRole.Arn
      MemorySize: !Ref Memory
      Timeout: 900
      EphemeralStorage: {Size: 10240}
      # The function wakes itself by design, and itself slows a chain of wake-ups that has grown long.
      RecursiveLoop: Allow
      LoggingConfig: {LogGroup: !Ref SourceLogs}
      Environment:
        Variables:
          TOWPATH_STACK: !Ref AWS::StackName
          TOWPATH_TABLE: !Ref Table
          TOWPATH_BUCKET: !Ref Bucket
          TOWPATH_WAKE_QUEUE: !Ref WakeQueue
          TOWPATH_SOURCE_QUEUE: !Ref SourceQueue
          TOWPATH_NOTICE_TOPIC: !Ref NoticeTopic
          TOWPATH_KMS_KEY: !Ref KmsKey
          TOWPATH_GITHUB_API: !Ref GitHubApi
          TOWPATH_METRICS: !Ref Metrics

  SourceLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-source
      RetentionInDays: !Ref LogDays

  SourceRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub ${AWS::StackName}-${AWS::Region}-source
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: !If [HasKey, [!Ref KeyPolicy], !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: source
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Logs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt SourceLogs.Arn
              - Sid: ReadRecords
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Table}
              - Sid: WriteRecords
                Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:ConditionCheckItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Table}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      - audit#*
                      - outbox
                      - pipelines
                      - run#*
                      - subscriptions
              - Sid: TakeWakeUps
                Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:ChangeMessageVisibility, sqs:GetQueueAttributes]
                Resource: !GetAtt SourceQueue.Arn
              - Sid: SendWakeUps
                Effect: Allow
                Action: sqs:SendMessage
                Resource:
                  - !GetAtt WakeQueue.Arn
                  - !GetAtt SourceQueue.Arn
              - Sid: Blobs
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/plans/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/pipelines/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/pull-requests/*
              # Without this statement, S3 answers "access denied" for a blob that does not exist.
              - Sid: MissingBlobs
                Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
              - Sid: PipelineRoles
                Effect: Allow
                Action: sts:AssumeRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/towpath-pipeline-*
              - Sid: Subscribe
                Effect: Allow
                Action: [sns:CreateTopic, sns:ListSubscriptionsByTopic, sns:Subscribe]
                Resource: !Sub arn:${AWS::Partition}:sns:${AWS::Region}:${AWS::AccountId}:${AWS::StackName}-to-*
              - Sid: Messages
                Effect: Allow
                Action: sns:Publish
                Resource:
                  - !Ref NoticeTopic
                  - !Sub arn:${AWS::Partition}:sns:${AWS::Region}:${AWS::AccountId}:${AWS::StackName}-to-*
              - Sid: Events
                Effect: Allow
                Action: events:PutEvents
                Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default

  SourceMapping:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      FunctionName: !Ref SourceFunction
      EventSourceArn: !GetAtt SourceQueue.Arn
      BatchSize: 1
      ScalingConfig: !If [LimitsSource, {MaximumConcurrency: !Ref SourceConcurrency}, !Ref AWS::NoValue]
      FunctionResponseTypes: [ReportBatchItemFailures]

  CodeCommitRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.codecommit]
        detail-type: [CodeCommit Repository State Change, CodeCommit Pull Request State Change]
        detail:
          event:
            - referenceCreated
            - referenceUpdated
            - pullRequestCreated
            - pullRequestSourceBranchUpdated
            - pullRequestStatusChanged
            - pullRequestMergeStatusUpdated
      Targets:
        - {Id: source, Arn: !GetAtt SourceFunction.Arn}

  CodeCommitPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref SourceFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt CodeCommitRule.Arn

  UploadRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created]
        detail:
          object:
            key: [{suffix: .zip}]
      Targets:
        - {Id: source, Arn: !GetAtt SourceFunction.Arn}

  UploadPermission:
    Type: AWS::Lambda::Permission
    DependsOn: CodeCommitPermission
    Properties:
      FunctionName: !Ref SourceFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt UploadRule.Arn

  ImageRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ecr]
        detail-type: [ECR Image Action]
        detail:
          action-type: [PUSH]
          result: [SUCCESS]
      Targets:
        - {Id: source, Arn: !GetAtt SourceFunction.Arn}

  ImagePermission:
    Type: AWS::Lambda::Permission
    DependsOn: UploadPermission
    Properties:
      FunctionName: !Ref SourceFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt ImageRule.Arn

  ProgressFunction:
    Type: AWS::Lambda::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-progress
      Description: Wakes the step whose build, deployment or stack has changed.
      Runtime: provided.al2023
      Handler: bootstrap
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref ProgressCode}
      Role: !GetAtt ProgressRole.Arn
      MemorySize: 128
      Timeout: 30
      LoggingConfig: {LogGroup: !Ref ProgressLogs}
      Environment:
        Variables:
          TOWPATH_STACK: !Ref AWS::StackName
          TOWPATH_TABLE: !Ref Table
          TOWPATH_BUCKET: !Ref Bucket
          TOWPATH_WAKE_QUEUE: !Ref WakeQueue
          TOWPATH_SOURCE_QUEUE: !Ref SourceQueue
          TOWPATH_NOTICE_TOPIC: !Ref NoticeTopic
          TOWPATH_KMS_KEY: !Ref KmsKey

  ProgressLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-progress
      RetentionInDays: !Ref LogDays

  ProgressRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub ${AWS::StackName}-${AWS::Region}-progress
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: !If [HasKey, [!Ref KeyPolicy], !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: progress
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Logs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ProgressLogs.Arn
              - Sid: ReadRecords
                Effect: Allow
                Action: dynamodb:GetItem
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Table}
              - Sid: SendWakeUps
                Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt WakeQueue.Arn

  ProgressRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.codebuild, aws.codedeploy, aws.cloudformation]
        detail-type:
          - CodeBuild Build State Change
          - CodeDeploy Deployment State-change Notification
          - CloudFormation Stack Status Change
      Targets:
        - {Id: progress, Arn: !GetAtt ProgressFunction.Arn}

  ProgressPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref ProgressFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt ProgressRule.Arn

  DriverFunction:
    Type: AWS::Lambda::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-driver
      Description: Carries runs on, a few calls at a time.
      Runtime: provided.al2023
      Handler: bootstrap
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref DriverCode}
      Role: !GetAtt DriverRole.Arn
      MemorySize: !Ref Memory
      Timeout: 660
      EphemeralStorage: {Size: 10240}
      # The function wakes itself by design, and itself slows a chain of wake-ups that has grown long.
      RecursiveLoop: Allow
      LoggingConfig: {LogGroup: !Ref DriverLogs}
      Environment:
        Variables:
          TOWPATH_STACK: !Ref AWS::StackName
          TOWPATH_TABLE: !Ref Table
          TOWPATH_BUCKET: !Ref Bucket
          TOWPATH_WAKE_QUEUE: !Ref WakeQueue
          TOWPATH_SOURCE_QUEUE: !Ref SourceQueue
          TOWPATH_NOTICE_TOPIC: !Ref NoticeTopic
          TOWPATH_KMS_KEY: !Ref KmsKey
          TOWPATH_GITHUB_API: !Ref GitHubApi
          TOWPATH_METRICS: !Ref Metrics
          TOWPATH_LINKS_URL: !If [HasPublicUrl, !GetAtt LinksUrl.FunctionUrl, ""]
          TOWPATH_RETENTION_DAYS: !Ref RetentionDays

  DriverLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-driver
      RetentionInDays: !Ref LogDays

  DriverRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub ${AWS::StackName}-${AWS::Region}-driver
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: !If [HasKey, [!Ref KeyPolicy], !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: driver
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Logs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt DriverLogs.Arn
              - Sid: ReadRecords
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Table}
              - Sid: WriteRecords
                Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:ConditionCheckItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Table}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      - audit#*
                      - job#*
                      - job-id#*
                      - link#*
                      - operation#*
                      - outbox
                      - pipeline#*
                      - pipelines
                      - retention
                      - run#*
                      - subscriptions
                      - sweep
              - Sid: AskAboutHistory
                Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-source
              - Sid: TakeWakeUps
                Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:ChangeMessageVisibility, sqs:GetQueueAttributes]
                Resource: !GetAtt WakeQueue.Arn
              - Sid: SendWakeUps
                Effect: Allow
                Action: sqs:SendMessage
                Resource:
                  - !GetAtt WakeQueue.Arn
                  - !GetAtt SourceQueue.Arn
              - Sid: Blobs
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/plans/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/approvals/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/pipelines/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/pull-requests/*
              - Sid: Retention
                Effect: Allow
                Action: s3:DeleteObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/approvals/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/pipelines/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/pull-requests/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/plans/*
              - Sid: ResumeUploads
                Effect: Allow
                Action: s3:ListMultipartUploadParts
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/pipelines/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/pull-requests/*
              - Sid: FindUploads
                Effect: Allow
                Action: s3:ListBucketMultipartUploads
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
              # Without this statement, S3 answers "access denied" for a blob that does not exist.
              - Sid: MissingBlobs
                Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
              - Sid: PipelineRoles
                Effect: Allow
                Action: [sts:AssumeRole, sts:TagSession]
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/towpath-pipeline-*
              - Sid: Subscribe
                Effect: Allow
                Action: [sns:CreateTopic, sns:ListSubscriptionsByTopic, sns:Subscribe]
                Resource: !Sub arn:${AWS::Partition}:sns:${AWS::Region}:${AWS::AccountId}:${AWS::StackName}-to-*
              - Sid: Messages
                Effect: Allow
                Action: sns:Publish
                Resource:
                  - !Ref NoticeTopic
                  - !Sub arn:${AWS::Partition}:sns:${AWS::Region}:${AWS::AccountId}:${AWS::StackName}-to-*
              - Sid: Events
                Effect: Allow
                Action: events:PutEvents
                Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default

  DriverMapping:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      FunctionName: !Ref DriverFunction
      EventSourceArn: !GetAtt WakeQueue.Arn
      BatchSize: 10
      ScalingConfig: !If [LimitsDriver, {MaximumConcurrency: !Ref DriverConcurrency}, !Ref AWS::NoValue]
      FunctionResponseTypes: [ReportBatchItemFailures]

  SweepRule:
    Type: AWS::Events::Rule
    Properties:
      ScheduleExpression: rate(5 minutes)
      Targets:
        - {Id: driver, Arn: !GetAtt DriverFunction.Arn}

  SweepPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref DriverFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt SweepRule.Arn

  LinksFunction:
    Type: AWS::Lambda::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-links
      Description: Serves approval links, and takes GitHub webhooks and functions' reports on their jobs.
      Runtime: provided.al2023
      Handler: bootstrap
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref LinksCode}
      Role: !GetAtt LinksRole.Arn
      MemorySize: 512
      Timeout: 60
      LoggingConfig: {LogGroup: !Ref LinksLogs}
      Environment:
        Variables:
          TOWPATH_STACK: !Ref AWS::StackName
          TOWPATH_TABLE: !Ref Table
          TOWPATH_BUCKET: !Ref Bucket
          TOWPATH_WAKE_QUEUE: !Ref WakeQueue
          TOWPATH_SOURCE_QUEUE: !Ref SourceQueue
          TOWPATH_NOTICE_TOPIC: !Ref NoticeTopic
          TOWPATH_KMS_KEY: !Ref KmsKey

  LinksLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-links
      RetentionInDays: !Ref LogDays

  LinksRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub ${AWS::StackName}-${AWS::Region}-links
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: !If [HasKey, [!Ref KeyPolicy], !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: links
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Logs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt LinksLogs.Arn
              - Sid: ReadRecords
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Table}
              - Sid: WriteRecords
                Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:ConditionCheckItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Table}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      - audit#*
                      - guard#*
                      - job#*
                      - operation#*
                      - pipeline#*
                      - run#*
              - Sid: SendWakeUps
                Effect: Allow
                Action: sqs:SendMessage
                Resource:
                  - !GetAtt WakeQueue.Arn
                  - !GetAtt SourceQueue.Arn
              - Sid: Pages
                Effect: Allow
                Action: s3:GetObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/plans/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/approvals/*
              # The only request that this function can make of the guard is to check a pipeline now.
              - Sid: SummonGuard
                Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-guard
              # Without this statement, S3 answers "access denied" for a blob that does not exist.
              - Sid: MissingBlobs
                Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
              - Sid: WebhookSecrets
                Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:towpath/webhook/*
              - Sid: KeysOfWebhookSecrets
                Effect: Allow
                Action: kms:Decrypt
                Resource: "*"
                Condition:
                  StringLike:
                    kms:ViaService: secretsmanager.*
                    kms:EncryptionContext:SecretARN: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:towpath/webhook/*

  # The URL is public because neither a browser nor GitHub can sign requests for IAM. A request is authenticated by a
  # link's token, a webhook's signature or, for a function written for CodePipeline, a job's id.
  LinksUrl:
    Type: AWS::Lambda::Url
    Condition: HasPublicUrl
    Properties:
      TargetFunctionArn: !GetAtt LinksFunction.Arn
      AuthType: NONE

  LinksUrlPermission:
    Type: AWS::Lambda::Permission
    Condition: HasPublicUrl
    # Lambda refuses two concurrent changes to one function.
    DependsOn: LinksUrl
    Properties:
      FunctionName: !Ref LinksFunction
      Action: lambda:InvokeFunctionUrl
      Principal: "*"
      FunctionUrlAuthType: NONE

  LinksInvokePermission:
    Type: AWS::Lambda::Permission
    Condition: HasPublicUrl
    DependsOn: LinksUrlPermission
    Properties:
      FunctionName: !Ref LinksFunction
      Action: lambda:InvokeFunction
      Principal: "*"
      InvokedViaFunctionUrl: true

  ApiFunction:
    Type: AWS::Lambda::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-api
      Description: Answers the command line.
      Runtime: provided.al2023
      Handler: bootstrap
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref ApiCode}
      Role: !GetAtt ApiRole.Arn
      MemorySize: !Ref Memory
      Timeout: 900
      EphemeralStorage: {Size: 10240}
      LoggingConfig: {LogGroup: !Ref ApiLogs}
      Environment:
        Variables:
          TOWPATH_STACK: !Ref AWS::StackName
          TOWPATH_TABLE: !Ref Table
          TOWPATH_BUCKET: !Ref Bucket
          TOWPATH_WAKE_QUEUE: !Ref WakeQueue
          TOWPATH_SOURCE_QUEUE: !Ref SourceQueue
          TOWPATH_NOTICE_TOPIC: !Ref NoticeTopic
          TOWPATH_KMS_KEY: !Ref KmsKey
          TOWPATH_GITHUB_API: !Ref GitHubApi
          TOWPATH_METRICS: !Ref Metrics

  ApiLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-api
      RetentionInDays: !Ref LogDays

  ApiRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub ${AWS::StackName}-${AWS::Region}-api
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: !If [HasKey, [!Ref KeyPolicy], !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: api
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Logs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ApiLogs.Arn
              - Sid: ReadRecords
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Table}
              - Sid: WriteRecords
                Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:ConditionCheckItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Table}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      - audit#*
                      - operation#*
                      - outbox
                      - pipeline#*
                      - pipelines
                      - run#*
                      - subscriptions
              - Sid: SendWakeUps
                Effect: Allow
                Action: sqs:SendMessage
                Resource:
                  - !GetAtt WakeQueue.Arn
                  - !GetAtt SourceQueue.Arn
              - Sid: Blobs
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/plans/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/pipelines/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/pull-requests/*
              - Sid: WhatApprovalsShow
                Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/approvals/*
              # Without this statement, S3 answers "access denied" for a blob that does not exist.
              - Sid: MissingBlobs
                Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
              - Sid: PipelineRoles
                Effect: Allow
                Action: [sts:AssumeRole, sts:TagSession]
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/towpath-pipeline-*
              - Sid: Subscribe
                Effect: Allow
                Action: [sns:CreateTopic, sns:ListSubscriptionsByTopic, sns:Subscribe]
                Resource: !Sub arn:${AWS::Partition}:sns:${AWS::Region}:${AWS::AccountId}:${AWS::StackName}-to-*
              - Sid: Messages
                Effect: Allow
                Action: sns:Publish
                Resource:
                  - !Ref NoticeTopic
                  - !Sub arn:${AWS::Partition}:sns:${AWS::Region}:${AWS::AccountId}:${AWS::StackName}-to-*
              - Sid: Events
                Effect: Allow
                Action: events:PutEvents
                Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default

  ApiUrl:
    Type: AWS::Lambda::Url
    Properties:
      TargetFunctionArn: !GetAtt ApiFunction.Arn
      AuthType: AWS_IAM

  # Nothing invokes this function until `towpath guard add` has created a pipeline's rules and role from guard.yml.
  GuardFunction:
    Type: AWS::Lambda::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-guard
      Description: Ends the self-mutation loops of existing CodePipelines, and answers their approvals.
      Runtime: provided.al2023
      Handler: bootstrap
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref GuardCode}
      Role: !GetAtt GuardRole.Arn
      MemorySize: 256
      Timeout: 150
      EphemeralStorage: {Size: 4096}
      LoggingConfig: {LogGroup: !Ref GuardLogs}
      Environment:
        Variables:
          TOWPATH_STACK: !Ref AWS::StackName
          TOWPATH_TABLE: !Ref Table
          TOWPATH_BUCKET: !Ref Bucket
          TOWPATH_WAKE_QUEUE: !Ref WakeQueue
          TOWPATH_SOURCE_QUEUE: !Ref SourceQueue
          TOWPATH_NOTICE_TOPIC: !Ref NoticeTopic
          TOWPATH_KMS_KEY: !Ref KmsKey
          TOWPATH_LINKS_URL: !If [HasPublicUrl, !GetAtt LinksUrl.FunctionUrl, ""]

  GuardLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-guard
      RetentionInDays: !Ref LogDays

  GuardRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub ${AWS::StackName}-${AWS::Region}-guard
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: !If [HasKey, [!Ref KeyPolicy], !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: guard
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Logs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt GuardLogs.Arn
              - Sid: ReadRecords
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Table}
              - Sid: WriteRecords
                Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:ConditionCheckItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Table}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      - guard#*
                      - guard-link#*
                      - subscriptions
              - Sid: GuardedPipelines
                Effect: Allow
                Action: sts:AssumeRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/towpath-guard-*
              - Sid: Subscribe
                Effect: Allow
                Action: [sns:CreateTopic, sns:ListSubscriptionsByTopic, sns:Subscribe]
                Resource: !Sub arn:${AWS::Partition}:sns:${AWS::Region}:${AWS::AccountId}:${AWS::StackName}-to-*
              - Sid: Messages
                Effect: Allow
                Action: sns:Publish
                Resource:
                  - !Ref NoticeTopic
                  - !Sub arn:${AWS::Partition}:sns:${AWS::Region}:${AWS::AccountId}:${AWS::StackName}-to-*

  GuardPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref GuardFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/towpath-guard-*

  CallerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: !Sub Lets its holder use towpath --stack ${AWS::StackName}.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # The command line describes the stack by name, so IAM may evaluate this pattern and not the stack's id.
          - Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}/*
          - Effect: Allow
            Action: lambda:InvokeFunctionUrl
            Resource: !GetAtt ApiFunction.Arn
          # The function trusts the identity in its event, so a caller who could invoke it directly could claim to be
          # anyone.
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !GetAtt ApiFunction.Arn
            Condition:
              Bool: {lambda:InvokedViaFunctionUrl: "true"}
          # Confirming a subscription also requires the token that SNS e-mailed to the address.
          - Effect: Allow
            Action: [sns:ConfirmSubscription, sns:GetSubscriptionAttributes]
            Resource:
              - !Ref NoticeTopic
              - !Sub arn:${AWS::Partition}:sns:${AWS::Region}:${AWS::AccountId}:${AWS::StackName}-to-*

Outputs:
  Version:
    Value: !Ref Version
  Table:
    Value: !Ref Table
  Bucket:
    Value: !Ref Bucket
  WakeQueueUrl:
    Value: !Ref WakeQueue
  SourceQueueUrl:
    Value: !Ref SourceQueue
  DeadQueueUrl:
    Value: !Ref DeadQueue
  NoticeTopic:
    Value: !Ref NoticeTopic
  LinksUrl:
    Condition: HasPublicUrl
    Value: !GetAtt LinksUrl.FunctionUrl
  JobsUrl:
    Condition: HasPublicUrl
    Description: AWS_ENDPOINT_URL_CODEPIPELINE, for functions that were written for CodePipeline.
    Value: !Sub ${LinksUrl.FunctionUrl}codepipeline
  ApiUrl:
    Value: !GetAtt ApiUrl.FunctionUrl
  CallerPolicyArn:
    Value: !Ref CallerPolicy
  SourceRoleArn:
    Value: !GetAtt SourceRole.Arn
  DriverRoleArn:
    Value: !GetAtt DriverRole.Arn
  GuardRoleArn:
    Value: !GetAtt GuardRole.Arn
  ApiRoleArn:
    Value: !GetAtt ApiRole.Arn
  PermissionsBoundary:
    Condition: HasBoundary
    Value: !Ref PermissionsBoundary
  KmsKey:
    Condition: HasKey
    Value: !Ref KmsKey
