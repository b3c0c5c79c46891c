/** The code of `worker.ts` with all that it imports. `build.js` writes the module that this file declares. */
export declare const workerSource: string;
