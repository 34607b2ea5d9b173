// Makes the keys of GitHub Apps, and verifies their JWTs with a library that is not ours.
//   node github_keys.mjs MODULES generate      prints the public key, and the private key in both encodings
//   node github_keys.mjs MODULES verify <JSON  takes {jwt, key, issuer}, and fails unless GitHub would take the JWT
import { createPublicKey, generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const [modules, verb] = process.argv.slice(2);
if (verb === "generate") {
  const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const pem = (key, type) => key.export({ type, format: "pem" });
  const keys = { public: pem(publicKey, "spki"), pkcs1: pem(privateKey, "pkcs1"), pkcs8: pem(privateKey, "pkcs8") };
  console.log(JSON.stringify(keys));
} else {
  const { jwtVerify } = await import(createRequire(`${modules}/`).resolve("jose"));
  const { jwt, key, issuer } = JSON.parse(readFileSync(0, "utf8"));
  const rules = { algorithms: ["RS256"], requiredClaims: ["iss", "exp"], maxTokenAge: "10m" };
  const { payload } = await jwtVerify(jwt, createPublicKey(key), rules);
  process.exit(String(payload.iss) === String(issuer) && payload.exp <= Date.now() / 1000 + 600 ? 0 : 1);
}
