version: 1
name: previews

triggers:
  review: {pull-request: main}
  release: {tag: "v*"}

inputs:
  banner: {type: text, default: ""}

environments:
  sandbox: {preview: true}
  staging: {}
  live: {}

stages:
  build:
    triggers: [push, review, release]
    steps:
      - name: site
        env:
          BANNER: ${{ inputs.banner }}
        run: scripts/build.sh
        artifacts: [appspec.yml, "public/**"]

  preview:
    triggers: [review]
    each: [sandbox]
    url: file://${{ outputs.preview.deploy.target }}/srv/site/index.html
    expires: 7d
    steps:
      - name: deploy
        input: build.site
        codedeploy: {application: site, group: "pr-${{ pull-request.number }}"}
      - name: seed
        run: scripts/test-data.sh create
    teardown:
      - name: drop
        run: scripts/test-data.sh drop

  staging:
    each: [staging]
    steps:
      - {name: deploy, input: build.site, codedeploy: {application: site, group: web}}

  production:
    triggers: [release]
    each: [live]
    steps:
      - {name: deploy, input: build.site, codedeploy: {application: site, group: web}}
