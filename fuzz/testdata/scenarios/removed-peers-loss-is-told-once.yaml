# A peer is removed while a message to it is in doubt. A send reports the loss, so the endpoint's Close must not.
fabric-scenario: 1
jitter: 983915768
latency: 1us
buffer: 100
plan:
  peer-timeout: 10s
  hosts:
    - {}
drill: removals
...
