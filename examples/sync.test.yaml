stubs:
  put: { takes: 1m }
tests:
  - a burst makes one copy, of the last change:
      input: [{ customer: c-7, name: A }]
      starts:
        - { at: 10s, input: [{ customer: c-7, name: B }] }
        - { at: 15s, input: [{ customer: c-8, name: Z }] }
        - { at: 20s, input: [{ name: no customer }] }
      expect:
        starts: [merged, separate, refused]
        calls:
          - put: { at: 40s, with: { body: { name: B } } }
  - changes that never pause are copied after two minutes, and the next copy waits for that one:
      input: [{ customer: c-7, name: A }]
      starts:
        - { at: 25s, input: [{ customer: c-7, name: B }] }
        - { at: 50s, input: [{ customer: c-7, name: C }] }
        - { at: 75s, input: [{ customer: c-7, name: D }] }
        - { at: 100s, input: [{ customer: c-7, name: E }] }
        - { at: 125s, input: [{ customer: c-7, name: F }] }
      expect:
        starts: [merged, merged, merged, merged, queued]
        calls:
          - put: { at: 2m, with: { body: { name: E } } }
