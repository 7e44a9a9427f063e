resources:
  - bases/example.com_greetings.yaml
