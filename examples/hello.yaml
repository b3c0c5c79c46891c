# penstock run examples/hello.yaml
# penstock run examples/hello.yaml --input '{"name": "Lisbon"}'
document:
  dsl: '1.0.3'
  namespace: examples
  name: hello
  version: '1.0.0'
do:
  - greet:
      set:
        greeting: '${ "Hello, \(.name // "world")!" }'
  - pause:
      wait: { milliseconds: 300 }
  - shout:
      set:
        greeting: ${ .greeting }
        loudly: ${ .greeting | ascii_upcase }
