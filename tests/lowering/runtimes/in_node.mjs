// `node in_node.mjs FOLDER JOBS.json` is in_python.py for the LiteRT.js that is installed in FOLDER.
import fs from 'node:fs';
import {createRequire} from 'node:module';
import path from 'node:path';
import {pathToFileURL} from 'node:url';
import vm from 'node:vm';

const [folder, jobs] = process.argv.slice(2);
const home = path.resolve(folder, 'node_modules/@litertjs/core');
const wasm = path.join(home, 'wasm');

// The library loads its WebAssembly glue as a web worker would.
Object.assign(globalThis, {
  self: globalThis,
  require: createRequire(import.meta.url),
  __dirname: wasm,
  importScripts(file) {
    globalThis.__filename = file;
    vm.runInThisContext(fs.readFileSync(file, 'utf8'), {filename: file});
  },
});
const litert = await import(pathToFileURL(path.join(home, 'dist/index.js')));
await litert.loadLiteRt(wasm + '/');

const results = [];
for (const job of JSON.parse(fs.readFileSync(jobs))) {
  const bytes = new Uint8Array(fs.readFileSync(job.path));
  const model = await litert.loadAndCompile(bytes, {accelerator: 'wasm'});
  const outputs = [];
  for (const {values, shape} of job.inputs) {
    const [y] = await model.run(new litert.Tensor(Float32Array.from(values), shape));
    outputs.push(Array.from(y.toTypedArray()));
  }
  results.push(outputs);
}
console.log(JSON.stringify(results));
