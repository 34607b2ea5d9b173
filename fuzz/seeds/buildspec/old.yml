version: 0.1
environment_variables:
  plaintext: {A: b}
phases: {build: {commands: [make]}}
