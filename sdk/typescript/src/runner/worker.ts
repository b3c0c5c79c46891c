// The worker thread's entry point. The exchange runs here, so a function that blocks the event loop keeps its lease.

import { type MessagePort, parentPort, workerData } from 'node:worker_threads';

import { Exchange } from './exchange.js';
import type { ExchangeSettings, ToWorker } from './messages.js';

const port = parentPort as MessagePort;
const exchange = new Exchange(workerData as ExchangeSettings, (message) => port.postMessage(message));
port.on('message', (message: ToWorker) => exchange.handle(message));
exchange.start();
