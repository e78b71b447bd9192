namespace: staging
namePrefix: staging-
resources: [../base]
