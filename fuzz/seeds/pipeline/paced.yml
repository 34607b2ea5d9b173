version: 1
name: paced
paths: [./src/, "!**/*.md", "lib/*.{rs,toml}"]
environments: {live: {}}
stages:
  build:
    steps: [codebuild: {buildspec: ci/build.yml}]
  live:
    each: live
    paths: []
    on-failure: rollback
    window:
      days: [mon-thu, Saturday]
      from: "22:30"
      to: 02:15
      zone: Europe/Berlin
    steps:
      - {input: build.codebuild, codedeploy: {application: shop, group: web}}
      - bake: {for: 1h}
