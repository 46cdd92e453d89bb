# no endless wait: connection 6 of host 2 with host 1 on tcp was broken at 100ms, and noticed that at 377.451282ms: code 8 (ok):
fabric-scenario: 1
jitter: 954312266
latency: 300us
buffer: 16
rates: {watch-error: 0.2}
rates-for: 100ms
faults:
  - {kind: crash, at: 100ms, host: 1, peer: 0}
  - {kind: fail-call, at: 100ms, for: 10ms, host: 1, peer: 0, n: 2, call: so_error/ETIMEDOUT}
plan:
  peer-timeout: 3s
  hosts:
    - secret: sesame
      station:
        lanes: 3
        writers:
          - - {kind: recv, to: 1, timeout: 1ns}
          - - {kind: recv, to: 2, to-lane: 1, timeout: 1us}
    - secret: sesame
      station:
        lanes: 1
        writers:
          - - {kind: fetch-add, to: 0, delay: 238.001us}
            - {kind: fetch-add, to: 2}
    - secret: sesame
      station:
        lanes: 3
        writers:
          - - {kind: send, lane: 1, to: 1}
          - - {kind: fetch-add, to: 0}
    - secret: sesame
      station:
        lanes: 1
        writers:
          - - {kind: recv, to: 2, timeout: 1ns}
...
