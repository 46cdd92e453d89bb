# A dialer that had said its last goodbye, and still heard heartbeats, made no new link after a one-way outage.
fabric-scenario: 1
jitter: 490698033
faults:
  - {kind: block, at: 1ms, for: 2.399999999s, host: 1, peer: 0}
plan:
  peer-timeout: 3s
  hosts:
    - {}
    - {}
  links:
    - {from: 0, to: 1}
...
