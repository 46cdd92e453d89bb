# A NIC delivers a paused program's last heartbeat late, and the silence counts from then.
fabric-scenario: 1
jitter: 326907810
nics:
  - {kind: roce}
  - {kind: roce}
faults:
  - {kind: unplug, for: 100ms, host: 0, peer: 0, cue: {nth: 1}}
  - {kind: pause, at: 216.83586ms, for: 2s, host: 0, peer: 0}
plan:
  peer-timeout: 1s
  hosts:
    - {secret: sesame}
    - {secret: sesame}
  links:
    - from: 0
      to: 1
      sides:
        - actors:
            - - {kind: send, delay: 1s}
        - {}
...
