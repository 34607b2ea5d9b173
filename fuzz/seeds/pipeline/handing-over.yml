version: 1
name: handing-over
stages:
  old:
    steps:
      - codepipeline: {name: legacy, revision: "${{ revision }}", source: Checkout, variables: {Run: "${{ run }}"}}
      - lambda:
          function: report
          protocol: codepipeline
          user-parameters: {url: "${{ outputs.old.codepipeline.execution }}"}
          input-artifacts: [Source]
          output-artifacts: [Report]
      - input: lambda
        run: cat report.txt
      - bake: {for: 30m, alarms: [shop-5xx]}
