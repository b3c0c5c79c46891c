// Serves the pool that greet.yaml calls, until Ctrl-C. It reads PENSTOCK_SERVER and PENSTOCK_TOKEN.

import { Failure, Runner } from 'penstock';

const runner = new Runner({ pool: 'greetings' });

runner.function('greet', (/** @type {{ name: string | null }} */ { name }) => {
  if (!name) throw new Failure('there is no one to greet', { status: 400 });
  return `Hello, ${name}!`;
});

await runner.run();
