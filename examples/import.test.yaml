vars: { sourceUrl: 'https://source.example', catalogUrl: 'https://catalog.example' }
stubs:
  fetch:
    - output: { rows: [id: 1, id: 2], next: c2 }
    - output: { rows: [id: 3] }
  put: {}
tests:
  - follows the pages to the last:
      expect:
        output: { imported: 3, rejected: 0 }
        calls:
          - fetch: { with: { query: { cursor: null } } }
          - put: { with: { endpoint: 'https://catalog.example/rows/1', body: { id: 1 } } }
          - put
          - fetch: { with: { query: { cursor: c2 } } }
          - put: { with: { body: { id: 3 } } }
  - writes twenty rows at a time:
      stubs:
        fetch:
          output:
            rows: [id: 1, id: 2, id: 3, id: 4, id: 5, id: 6, id: 7, id: 8, id: 9, id: 10, id: 11,
              id: 12, id: 13, id: 14, id: 15, id: 16, id: 17, id: 18, id: 19, id: 20, id: 21]
        put: { takes: 1s }
      expect:
        output: { imported: 21, rejected: 0 }
        elapsed: 2s
  - counts a bad row, and tries again while the catalogue is down:
      stubs:
        put: [error: { status: 422 }, error: { status: 503 }, {}]
      expect:
        output: { imported: 2, rejected: 1 }
        calls: [fetch, put, put, put: { at: 1s, with: { body: { id: 2 } } }, fetch, put]
  - stops when the source refuses it:
      stubs: { fetch: { error: { status: 403 } } }
      expect:
        error: { status: 403 }
        calls: [fetch]
