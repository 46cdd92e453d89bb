# A dial over UDP whose first address lost its datagrams stayed for ever at one where nobody listens.
fabric-scenario: 1
jitter: 51535571
latency: 50us
rates: {eintr: 0.2, fragment: 0.6, reorder: 0.6, short-write: 0.15}
rates-for: 10s
plan:
  peer-timeout: 13m20s
  hosts:
    - window: 1024
      loops: 1
      request-events: true
      station:
        lanes: 1
        writers:
          - - {kind: send, to: 1}
            - {kind: send, to: 3, delay: 100us}
    - eager-limit: 10
      loops: 3
      spin: -1ns
      listen-after: 1us
      request-events: true
      station:
        lanes: 1
        writers:
          - - {kind: send, to: 2, delay: 33.001us, timeout: 9.001us}
            - {kind: send, size: 100, to: 1, delay: 1.934001ms}
            - {kind: send, size: 100, to: 1}
            - {kind: read, to: 0}
            - {kind: send, to: 1}
    - listen-after: 300.925us
      station:
        lanes: 1
        writers:
          - - {kind: send, to: 1}
            - {kind: read, to: 2}
            - {kind: read, to: 3}
    - spin: -1ns
      request-events: true
      station:
        lanes: 1
        writers:
          - - {kind: send, flags: [delivered], to: 1, delay: 1us}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, to: 1}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, to: 1}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, flags: [delivered], to: 1}
  links:
    - from: 0
      to: 3
      start: 1us
      reply: 256
      sides:
        - actors:
            - - {kind: write}
              - {kind: read}
        - actors:
            - - {kind: recv}
              - {kind: send}
              - {kind: send}
    - {from: 3, to: 1, start: 2.052us, udp: true}
...
