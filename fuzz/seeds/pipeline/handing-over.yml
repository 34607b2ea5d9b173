version: 1
name: handing-over
imported-from: legacy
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
      - placeholder: [scan the image]
      - s3: {bucket: "${{ placeholder Bucket }}", zip: site.zip}
      - bake: {for: 30m, alarms: [shop-5xx]}
