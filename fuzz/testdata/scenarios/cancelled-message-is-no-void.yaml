# On a session that cannot be resumed, a cancel made a void of a short message, which the peer refused.
fabric-scenario: 1
jitter: 77838656
rates: {eintr: 0.2}
rates-for: 1ms
plan:
  peer-timeout: 13m20s
  hosts:
    - {}
    - {no-resume: true}
  links:
    - from: 0
      to: 1
      sides:
        - actors:
            - - {kind: send, timeout: 1us, size: 10000}
        - {}
...
