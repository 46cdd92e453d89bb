# Seed 462, as the first release wrote it.
fabric-scenario: 1
jitter: 1012197458
latency: 300us
buffer: 16
procs: 2
nics:
  - {kind: roce}
  - {kind: roce}
rates: {duplicate: 0.15, enobufs: 0.04, reset: 0.012, short-write: 0.015, spurious: 0.2, stall: 0.015}
rates-for: 5ms
faults:
  - {kind: outage, at: 38.918us, for: 100ms, host: 0, peer: 1, call: epoll_mod/ENOMEM, cue: {kind: send, nth: 1, letter: true}, peers-cue: true}
  - {kind: outage, at: 68ns, for: 100ms, host: 0, peer: 1, call: epoll_mod/ENOMEM}
plan:
  peer-timeout: 3s
  hosts:
    - window: 1500
      max-buffered: 2048
      eager-limit: 2000
      chunk-size: 7
      loops: 1
      spin: -1ns
      depth: 2
      threshold: 2
      memory: 401
      station:
        lanes: 1
        room: 1472
        writers:
          - []
          - []
        registered: true
    - window: 4096
      max-requests: 1
      eager-limit: 1
      loops: 1
      spin: -1ns
      depth: 1
      reads-late: true
      request-events: true
      memory: 213
      station:
        lanes: 1
        patient: true
        room: 1472
        lag: 3.845001ms
        writers:
          - - {kind: send, size: 1, to: 0}
          - - {kind: send, size: 7, to: 0}
        registered: true
  links:
    - from: 0
      to: 1
      start: 68ns
      reply: 24
      answer: reject
      answer-after: 184ns
      sides:
        - actors:
            - []
            - []
            - []
          loans:
            - {size: 75, access: [read], grant: true, revoke: true, life: 5.001us, writes: 1, patient: true}
          events: true
          shared: true
          passive: true
          registered: true
        - actors:
            - []
            - []
          loans:
            - {size: 512, access: [read, write], grant: true, patient: true}
            - {size: 247, access: [read, write], grant: true, patient: true}
          events: true
          shared: true
          passive: true
  datagrams: true
  rdma-cm: true
...
