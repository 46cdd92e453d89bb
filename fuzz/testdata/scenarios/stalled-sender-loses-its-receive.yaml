# A paused sender loses a shared receive that others wait for, and its send rightly fails.
fabric-scenario: 1
jitter: 100038216
latency: 1us
rates: {loss: 0.04}
rates-for: 1ms
faults:
  - {kind: pause, for: 3s, host: 3, peer: 0, cue: {nth: 1}}
plan:
  peer-timeout: 3s
  hosts:
    - max-buffered: 1
      spin: 1us
      station:
        lanes: 1
        writers:
          - - {kind: send, flags: [delivered], to: 3}
    - {}
    - {station: {lanes: 1}}
    - station:
        lanes: 1
        writers:
          - - {kind: send, to: 0}
          - - {kind: send, to: 0}
  links:
    - {from: 0, to: 1}
...
