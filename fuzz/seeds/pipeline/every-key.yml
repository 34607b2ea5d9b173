version: 1
name: every-key
x-group: &group {application: shop, group: web}
runner: {image: "aws/codebuild/standard:7.0", compute: small}
triggers:
  review: {pull-request: [main, "release/*", "!release/old"], events: [opened, updated]}
  release: {tag: "v*"}
  hotfix: {branch: "hotfix/*"}
  nightly: {schedule: "0 3 * * mon-fri", zone: Europe/Berlin}
inputs:
  migrate: {type: flag, default: false}
  size: {type: choice, of: [small, large], default: small}
  note: {type: text}
sources:
  config: {github: acme/config, branch: stable}
  data: {s3: "s3://shop/data.zip"}
environments:
  box: {account: 333333333333, preview: true}
  dev: {account: 011111111111, region: eu-west-1, vars: {ON: true, WHO: ann@example.com}}
  live:
    regions: [eu-west-1, us-east-1]
    role: arn:aws:iam::222222222222:role/Deployer
    vars: {ON: false, WHO: bob@example.com}
stages:
  update:
    steps:
      - cdk: {assembly: cdk.out, stacks: ["Pipeline/*", "!*{Old,Test}"]}
        self-update: true
  build:
    concurrency: parallel
    steps:
      - name: package
        codebuild: {project: shop, buildspec: ci/buildspec.yml, ignore-batch: true}
        timeout: 1h30m
        retries: 2
      - name: site
        needs: []
        env: {A: {secret: shop/db}, B: {parameter: /shop/token}, C: "${{ revision }}-${{ run }}"}
        runner: {project: big, privileged: true}
        artifacts: [public/**, "!**/*.map"]
        run: |
          make site
          echo "changed=true" >> "$TOWPATH_OUTPUT"
  infra:
    each: ["*", "!live-us-*", "!box"]
    max-parallel: 2
    tolerate: 1
    tests: false
    fail-fast: false
    steps:
      - approval:
          approvers: ["${{ vars.WHO }}", "arn:aws:iam::111111111111:role/Release"]
          quorum: 2
          expires: 3d
          message: For ${{ environment.account }}
          self: false
          show: plan.txt
          preview: true
      - name: stack
        if: ${{ vars.ON }}
        destroy: [Old*]
        resources: [shop-*]
        cloudformation:
          stack: shop
          template: infra/shop.yml
          configuration: infra/${{ environment.region }}.json
          parameters: {Size: 1.10}
          capabilities: [named-iam]
          tags: {team: shop}
          role: Builder
  app:
    each: [dev, live-eu-west-1]
    needs: "infra.${{ environment.name }}"
    concurrency: queue
    steps:
      - input: [source, build.package, "build.package:docs"]
        codedeploy: {<<: *group, root: web, ignore-stop-failures: yes, roles: [web-instances]}
      - if: ${{ outputs.build.site.changed }}
        input: build.site
        s3: {bucket: "${{ outputs.infra.stack.Bucket }}", root: public, prefix: v1, cache-control: no-cache, prune: true, invalidate: E1}
      - ecs: {cluster: shop, service: web, images: images.json}
      - needs: [s3, ecs]
        lambda: {function: smoke, payload: {a/b: [1, null, "${{ run }}"]}}
  preview:
    triggers: [review]
    each: [box]
    url: https://${{ outputs.preview.app.Host }}/${{ ref }}
    expires: 3d
    steps:
      - name: app
        cloudformation: {stack: "shop-pr-${{ pull-request.number }}", template: infra/shop.yml}
    teardown:
      - run: make clean
  audit:
    triggers: [release, hotfix, nightly]
    steps:
      - if: ${{ inputs.migrate }}
        input: {Code: source, Config: "source:config"}
        env: {WHY: "${{ trigger }} ${{ inputs.size }}", DATA: "${{ sources.data.etag }}"}
        run: make audit
  repair:
    triggers: []
    steps:
      - env: {NOTE: "${{ inputs.note }}"}
        run: make repair
