apiVersion: example.com/v1
kind: Page
metadata:
  name: hello
spec:
  title: Hello
  text: A first page.
