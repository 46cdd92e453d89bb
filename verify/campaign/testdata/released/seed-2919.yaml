# Seed 2919, as the first release wrote it.
fabric-scenario: 1
jitter: 349339208
latency: 300us
buffer: 65536
procs: 2
backlog: 1
nics:
  - {kind: roce, mtu: 4096}
  - {kind: roce, mtu: 4096}
rates: {eintr: 0.2, emfile: 0.05, enobufs: 0.04, reset: 0.00030000000000000003, short-read: 0.15, watch-error: 0.2}
rates-for: 30s
faults:
  - {kind: reset-after, at: 141.948us, for: 20s, host: 0, peer: 1, n: 28, cue: {kind: read, nth: 1}}
  - {kind: reset, at: 19.744608ms, for: 10s, host: 1, peer: 0}
  - {kind: fail-call, at: 40.521us, for: 30ms, host: 0, peer: 1, n: 2, call: epoll_wait/EINTR, cue: {kind: read, nth: 2, letter: true}, peers-cue: true}
  - {kind: stranger, at: 24.249us, for: 20s, host: 1, peer: 1, n: 13}
plan:
  peer-timeout: 10s
  hosts:
    - max-buffered: 65536
      max-requests: 5
      eager-limit: 100
      chunk-size: 1000
      loops: 1
      spin: -1ns
      secret: sesame
      nic-atomics: true
      depth: 8
      threshold: 5
      reads-late: true
      memory: 1
      station:
        lanes: 1
        room: 4096
        writers:
          - - {kind: read, size: 4096, to: 0, by-handle: true}
          - - {kind: read, size: 4096, to: 0, delay: 2.5s}
            - {kind: read, size: 1, to: 1, to-lane: 1, by-handle: true}
            - {kind: read, size: 188, to: 0, by-handle: true}
          - - {kind: send, flags: [delivered], size: 565, to: 0, delay: 2.5s}
            - {kind: read, size: 240, to: 1}
            - {kind: send, flags: [tagged], size: 4096, to: 1}
            - {kind: send, flags: [tagged], size: 1792, to: 0, by-handle: true}
          - - {kind: send, flags: [delivered], to: 1, delay: 26.944us}
            - {kind: send, flags: [delivered], to: 1, by-handle: true}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, flags: [delivered], to: 1, by-handle: true}
            - {kind: send, flags: [delivered], to: 1, by-handle: true}
            - {kind: send, flags: [delivered], to: 1, by-handle: true}
            - {kind: send, flags: [delivered], to: 1, by-handle: true}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, flags: [delivered], to: 1, by-handle: true}
            - {kind: send, flags: [delivered], to: 1, by-handle: true}
          - - {kind: read, to: 1, delay: 26.944us, by-handle: true}
            - {kind: read, to: 1, by-handle: true}
            - {kind: read, to: 1}
            - {kind: read, to: 1}
            - {kind: read, to: 1}
            - {kind: read, to: 1, by-handle: true}
            - {kind: read, to: 1, by-handle: true}
            - {kind: read, to: 1, by-handle: true}
            - {kind: read, to: 1}
        registered: true
    - window: 1500
      eager-limit: 1
      loops: 2
      spin: 2us
      secret: sesame
      threshold: 5
      reads-late: true
      request-events: true
      memory: 2
      station:
        lanes: 2
        room: 64
        writers:
          - - {kind: send, flags: [tagged], size: 1, to: 0, by-handle: true}
            - {kind: send, size: 1, to: 1, by-handle: true}
            - {kind: read, size: 5, to: 1, by-handle: true}
            - {kind: read, lane: 1, to: 0}
            - {kind: send, flags: [tagged], size: 1882, lane: 1, to: 0, timeout: 19.001us}
            - {kind: send, size: 337, to: 0}
            - {kind: read, size: 111, to: 0}
            - {kind: recv, size: 4096, to: 1, timeout: 10.001us}
            - {kind: send, flags: [delivered], size: 79, to: 1, delay: 2.5s, timeout: 90.001us, by-handle: true}
            - {kind: read, to: 0, by-handle: true}
            - {kind: read, size: 122, to: 0}
        registered: true
  links:
    - from: 0
      to: 1
      start: 26.944us
      hello: 256
      reply: 256
      sides:
        - actors:
            - - {kind: send, flags: [tagged, delivered], size: 4096, pieces: 5, tag: 0x8000000000000000}
              - {kind: recv, flags: [tagged], size: 65, pieces: 5, tag: 0x8000000000000002}
              - {kind: send, flags: [tagged, delivered], size: 155, tag: 1}
              - {kind: send, flags: [tagged, with-data, delivered], size: 27}
              - {kind: read, size: 58, pieces: 1, offset: 2823}
          loans:
            - {size: 215, access: [read, write], life: 2.901001ms, patient: true}
            - {size: 254, access: [read], grant: true, life: 60.001us, writes: 2, patient: true}
          events: true
          registered: true
        - actors:
            - - {kind: recv, flags: [tagged], size: 5595, pieces: 2, tag: 0x8000000000000001, ignore: 1}
              - {kind: send, flags: [tagged, delivered], size: 1, tag: 0x8000000000000002}
              - {kind: recv, flags: [tagged], size: 366, tag: 2, ignore: 3}
              - {kind: recv, flags: [tagged], delay: 17.001us, size: 27}
          events: true
          passive: true
          registered: true
  rdma-cm: true
...
