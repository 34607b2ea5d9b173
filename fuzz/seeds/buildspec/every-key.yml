version: 0.2
run-as: builder
env:
  shell: bash
  variables: {STAGE: test, PATH: "$PATH:/opt", EMPTY: }
  parameter-store: {TOKEN: /shop/token}
  secrets-manager: {PASSWORD: "shop/db:password"}
  exported-variables: [STAGE, TOKEN, AWS_REGION]
phases:
  post_build:
    commands: echo done
  install:
    runtime-versions: {nodejs: 20}
    on-failure: RETRY-2-.*timed out.*
    commands: &setup
      - npm ci
  build:
    on-failure: CONTINUE
    commands:
      - "echo 'a: b'"
      - |
        if true; then
          make
        fi
    finally: *setup
artifacts:
  files: ["**/*", "pages/[id].{js,css}"]
  base-directory: dist
  exclude-paths: "*.map"
  discard-paths: no
  enable-symlinks: yes
  secondary-artifacts:
    docs: {files: docs/*}
cache: {paths: [node_modules/**/*]}
