# Every night, copies the rows of a paged API to a catalogue, 20 at a time and behind all more urgent work.
# It holds one page and its totals, so its memory does not grow with the number of rows.
# `penstock show` has the totals so far as labels, and `show --state` has the rows done of the current page.
#
#   penstock test examples/import.test.yaml
#
# A host needs the variables `sourceUrl` and `catalogUrl`. A page is `{"rows": [{"id": 1}], "next": "CURSOR"}`,
# and the last has no `next`.
document:
  dsl: '1.0.3'
  namespace: examples
  name: import
  version: '1.0.0'
  metadata:
    penstock:
      priority: low
      schedule: { timezone: Europe/Lisbon, overlap: skip }
schedule:
  cron: 30 2 * * *
use:
  retries:
    whileDown:
      when: .status == 408 or .status == 429 or .status >= 500
      delay: { seconds: 1 }
      backoff: { exponential: {} }
      limit: { duration: { hours: 1 } }
input:
  from: '{ imported: 0, rejected: 0 }'
do:
  - readPage:
      try:
        - fetch:
            call: http
            with:
              method: get
              endpoint: ${ $vars.sourceUrl + "/rows" }
              query: { limit: 1000, cursor: '${ .next }' }
      catch: { retry: whileDown }
      output: { as: '$input + { rows, next }' }
  - writePage:
      metadata:
        penstock:
          concurrency: 20
          labels: { imported: '${ .imported }', rejected: '${ .rejected }' }
      for: { each: row, in: .rows }
      do:
        - writeRow:
            try:
              - insist:
                  try:
                    - put:
                        call: http
                        with:
                          method: put
                          endpoint: ${ "\($vars.catalogUrl)/rows/\($row.id | @uri)" }
                          body: ${ $row }
                        output: { as: '"imported"' }
                  catch: { retry: whileDown }
            # One bad row does not stop the rest.
            catch:
              errors: { with: { status: 422 } }
              do:
                - skip: { set: '${ "rejected" }' }
      output:
        as: 'reduce .[] as $outcome ($input | del(.rows); .[$outcome] += 1)'
  - turnPage:
      switch:
        - more: { when: .next, then: readPage }
output:
  as: '{ imported, rejected }'
