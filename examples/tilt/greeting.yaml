apiVersion: example.com/v1
kind: Greeting
metadata:
  name: tilt
spec:
  to: Tilt
