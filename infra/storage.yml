AWSTemplateFormatVersion: "2010-09-09"
Description: towpath - the table and the bucket of an installation

# Storage is a separate stack for two reasons. The functions' code must be in a bucket before the functions can be
# created, and an installation that is deleted and deployed again must find its runs.

Parameters:
  Installation:
    Type: String
    Description: The name of the installation's main stack.
    AllowedPattern: "[a-z][a-z0-9-]{0,23}"
  ArtifactDays:
    Type: Number
    Description: How long runs are kept, with their sources and artifacts. 0 is for ever.
    Default: 90
    MinValue: 0
  KmsKey:
    Type: String
    Description: The ARN of a customer's own key. Without one, AWS's keys encrypt the table and the bucket.
    Default: ""

Conditions:
  HasKey: !Not [!Equals [!Ref KmsKey, ""]]

Resources:
  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Ref Installation
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      PointInTimeRecoverySpecification:
        PointInTimeRecoveryEnabled: true
      SSESpecification: !If [HasKey, {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKey}, !Ref AWS::NoValue]

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Sub ${Installation}-${AWS::AccountId}-${AWS::Region}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKey
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKey}, BucketKeyEnabled: true}
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      # The worker function cleans up pipelines/, pull-requests/, plans/ and approvals/, because only it knows what a
      # lane may roll back to. Two prefixes never expire: bundles/, which CodeDeploy fetches again when a fleet grows,
      # and functions/, which a rollback of the main stack needs.
      LifecycleConfiguration:
        Rules:
          - {Id: staging, Status: Enabled, Prefix: staging/, ExpirationInDays: 14}
          - {Id: assemblies, Status: Enabled, Prefix: synth/, ExpirationInDays: 2}
          - {Id: templates, Status: Enabled, Prefix: templates/, ExpirationInDays: 14}
          - Id: unfinished-uploads
            Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 2}

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: OnlyOverTls
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}
          # A step whose bucket is named at run time may be granted `*`, which must not include this bucket.
          - Sid: NotForSteps
            Effect: Deny
            Principal: "*"
            Action: [s3:PutObject, s3:DeleteObject]
            Resource:
              - !Sub ${Bucket.Arn}/approvals/*
              - !Sub ${Bucket.Arn}/functions/*
              - !Sub ${Bucket.Arn}/pipelines/*
              - !Sub ${Bucket.Arn}/plans/*
              - !Sub ${Bucket.Arn}/pull-requests/*
              - !Sub ${Bucket.Arn}/templates/*
            Condition:
              ArnLike:
                aws:PrincipalArn:
                  - !Sub arn:${AWS::Partition}:iam::*:role/towpath-pipeline-*
                  - !Sub arn:${AWS::Partition}:iam::*:role/towpath-env-*

Outputs:
  Table:
    Value: !Ref Table
  Bucket:
    Value: !Ref Bucket
  RetentionDays:
    Value: !Ref ArtifactDays
  KmsKey:
    Condition: HasKey
    Value: !Ref KmsKey
