// @ts-check
// The server's sentences, as they are shown.

import { h } from '../dom.js';
import { message } from '../format.js';

/** The server marks names and commands with backticks. @param {string} text */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h('code', {}, part) : part));

/** An error as a sentence. @param {unknown} error */
export const problem = (error) => prose(`${message(error).replace(/\.$/, '')}.`);
