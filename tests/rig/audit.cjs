// Checks the roles a second time, with an IAM simulator that shares no code with the rig or with towpath.
// usage: node audit.cjs CHECKS.jsonl, with the rig still up
const fs = require("node:fs");
const { runSimulation } = require("@cloud-copilot/iam-simulate");

const DEPLOYING = [
  "cloudformation:CreateChangeSet", "cloudformation:CreateStack", "cloudformation:DeleteStack",
  "cloudformation:ExecuteChangeSet", "cloudformation:UpdateStack", "codebuild:StartBuild", "codebuild:UpdateProject",
  "codedeploy:CreateDeployment", "ecr:PutImage", "ecs:RegisterTaskDefinition", "ecs:UpdateService",
  "iam:AttachRolePolicy", "iam:CreateRole", "iam:PassRole", "iam:PutRolePolicy", "lambda:InvokeFunction",
  "lambda:UpdateFunctionCode", "s3:PutBucketPolicy",
];

// Which functions may write each kind of partition. This list is kept apart from the template, so that widening a role
// takes two changes. The last entry stands for every partition that is not listed.
const WRITERS = {
  registrations: [],
  pipelines: ["api", "driver", "source"],
  "pipeline#shop": ["api", "driver", "links"],
  "run#shop#1": ["api", "driver", "links", "source"],
  "audit#shop": ["api", "driver", "links", "source"],
  "link#0": ["driver"],
  "operation#0": ["api", "driver", "links"],
  "job#0": ["driver", "links"],
  "job-id#0": ["driver"],
  outbox: ["api", "driver", "source"],
  retention: ["driver"],
  sweep: ["driver"],
  subscriptions: ["api", "driver", "guard", "source"],
  "guard#shop": ["guard", "links"],
  "guard-link#0": ["guard"],
  other: [],
};
const WRITING = ["dynamodb:PutItem", "dynamodb:DeleteItem"];
const NEVER_USED = ["UpdateItem", "BatchWriteItem", "PartiQLInsert", "PartiQLUpdate", "PartiQLDelete"].map((name) => `dynamodb:${name}`);

// Only the shared installation's roles count. Tests delete other installations while their functions still run.
const FUNCTION_ROLE = /:000000000000:role\/towpath-us-east-1-/;

const list = (value) => [value].flat();
const statementsOf = (policies) => policies.flatMap((policy) => list(policy.Statement));
const accountOf = (arn) => arn.split(":")[4];
// Invoking the guard is harmless: it takes only a pipeline's name, and its own role is checked too.
const summonsGuard = ({ Action, Resource }) =>
  Action === "lambda:InvokeFunction" && Resource === "arn:aws:lambda:us-east-1:000000000000:function:towpath-guard";
// The worker asks the source function about history. That function only reads sources, and its own role is checked too.
const asksAboutHistory = (role, { Action, Resource }) =>
  role.endsWith("-driver") && Action === "lambda:InvokeFunction" && Resource === "arn:aws:lambda:us-east-1:000000000000:function:towpath-source";

async function simulate(check, statements) {
  const given = Object.entries(check.context ?? {}).filter(([, value]) => value !== null);
  const contextVariables = {
    "aws:PrincipalArn": check.principal,
    "aws:PrincipalAccount": accountOf(check.principal),
    "aws:RequestedRegion": check.region,
    "aws:SecureTransport": "true",
    ...Object.fromEntries(given),
  };
  const accountId = check.owner || accountOf(check.resource) || accountOf(check.principal);
  contextVariables["aws:ResourceAccount"] = contextVariables["s3:ResourceAccount"] = accountId;
  const policies = statements.map((Statement, index) => ({ name: `${index}`, policy: { Version: "2012-10-17", Statement } }));
  const outcome = await runSimulation({
    request: { principal: check.principal, action: check.action, resource: { resource: check.resource, accountId }, contextVariables },
    identityPolicies: policies,
    sessionPolicy: check.session_policy ?? undefined,
    resourcePolicy: check.resource_policy ?? undefined,
    serviceControlPolicies: [],
    resourceControlPolicies: [],
  }, {});
  // Where AWS lists no resource type for an action, only a grant on "*" is sure to work.
  if (outcome.errors?.message === "must.use.wildcard") return simulate({ ...check, resource: "*" }, statements);
  const analyses = (outcome.results ?? [outcome.result]).map((result) => result?.analysis.identityAnalysis);
  const granting = analyses.flatMap((analysis) => analysis?.allowStatements ?? []).map((found) => Number(found.policyId));
  return { verdict: outcome.overallResult ?? JSON.stringify(outcome.errors), granting };
}

const trusting = (principal, action) => ({ Version: "2012-10-17", Statement: { Effect: "Allow", Principal: { AWS: accountOf(principal) }, Action: action } });

async function problemWith(check) {
  if (check.action === "sts:GetCallerIdentity") return null; // needs no grant
  // For a role that does not exist, the rig's verdict is about the caller's own policy alone.
  if (check.action.startsWith("sts:")) check.resource_policy ??= trusting(check.principal, check.action);
  // The rig leaves a stack's id as `*`. The simulator takes that for a wildcard, and then fills in no session tags.
  if (check.context?.["aws:PrincipalTag/towpath-pull-request"]) check.resource = check.resource.replace(/(:stack\/[^/]+\/)\*$/, "$1any");
  const statements = statementsOf(check.policies);
  const { verdict, granting } = await simulate(check, statements);
  // Timers and the sweep would hide most of a function's missing permissions, so any denial is an error.
  if (!check.allowed && FUNCTION_ROLE.test(check.principal) && check.action !== "sts:AssumeRole") return "the function lacks this right";
  if (!check.allowed) return verdict === "Allowed" ? "the rig denied it, the simulator allows it" : null;
  if (verdict !== "Allowed") return `the rig allowed it, the simulator says ${verdict}`;
  // Within one account a resource's policy is enough to allow a call, so that policy is removed too.
  const stripped = { ...check, resource_policy: check.action.startsWith("sts:") && granting.length ? check.resource_policy : null };
  const without = await simulate(stripped, statements.filter((_, index) => !granting.includes(index)));
  return without.verdict === "ImplicitlyDenied" ? null : `without its statement it is ${without.verdict}`;
}

async function control(verb, body) {
  const reply = await fetch(`${process.env.TOWPATH_RIG}/_rig/${verb}`, { method: "POST", body: JSON.stringify(body) });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

async function deployingRights(principal, statements) {
  const questions = [
    ...DEPLOYING.map((action) => [action, "*"]),
    ["s3:PutObject", "arn:aws:s3:::a-website/index.html"],
    ["sts:AssumeRole", `arn:aws:iam::${accountOf(principal)}:role/Administrator`],
    ["sts:AssumeRole", "arn:aws:iam::111111111111:role/towpath-env-shop-us-east-1"],
  ];
  const rights = [];
  for (const [action, resource] of questions) {
    const check = { principal, action, resource, region: "us-east-1", resource_policy: action.startsWith("sts:") ? trusting(principal, action) : null };
    if (!(await simulate(check, statements)).verdict.endsWith("Denied")) rights.push(`${action} on ${resource}`);
  }
  return rights;
}

async function writingProblems(principal, statements) {
  const resource = "arn:aws:dynamodb:us-east-1:000000000000:table/towpath";
  const problems = [];
  for (const [partition, writers] of Object.entries(WRITERS)) {
    for (const action of [...WRITING, ...NEVER_USED]) {
      const check = { principal, action, resource, region: "us-east-1", context: { "dynamodb:LeadingKeys": [partition] } };
      const expected = WRITING.includes(action) && writers.includes(principal.split("-").pop()) ? "Allowed" : "ImplicitlyDenied";
      const { verdict } = await simulate(check, statements);
      if (verdict !== expected) problems.push(`${principal} ${action} in ${partition}: ${verdict}, not ${expected}`);
    }
  }
  return problems;
}

async function functionRoleProblems() {
  const parameters = { StackName: "towpath" };
  const { StackResources } = await control("aws", { service: "cloudformation", operation: "DescribeStackResources", parameters });
  const roles = StackResources.filter((resource) => resource.ResourceType === "AWS::IAM::Role");
  const problems = roles.length ? [] : ["the installation has no roles to check"];
  for (const { PhysicalResourceId: name } of roles) {
    const principal = `arn:aws:iam::000000000000:role/${name}`;
    const statements = statementsOf(await control("policies", { role: name })).filter((it) => !summonsGuard(it) && !asksAboutHistory(name, it));
    const planted = { Effect: "Allow", Action: "codebuild:StartBuild", Resource: "arn:aws:codebuild:*:*:project/planted" };
    const rights = await deployingRights(principal, statements);
    problems.push(...rights.map((right) => `${name} can deploy: ${right}`), ...(await writingProblems(principal, statements)));
    if (!statements.length || !(await deployingRights(principal, [...statements, planted])).length) {
      problems.push(`${name}: the check would not notice a right to deploy`);
    }
  }
  console.log(`${roles.length} function roles checked for rights to deploy, and to write ${Object.keys(WRITERS).length} kinds of record`);
  return problems;
}

async function main(file) {
  const lines = fs.existsSync(file) ? fs.readFileSync(file, "utf8").trim().split("\n") : [];
  // Checks whose resources differ only in a hash or a number are treated as one.
  const kind = (check) => [check.principal, check.action, check.allowed, `${check.context?.["dynamodb:LeadingKeys"]}`.split("#")[0], check.resource.replace(/\/.*/, (path) => path.replace(/[0-9a-f-]{8,}|\d+/g, "#"))];
  // The simulator drops the keys of an encryption context. It does compare tags, which work alike, so the keys are
  // passed as tags.
  const parse = (line) => JSON.parse(line.replaceAll("kms:EncryptionContext:", "aws:ResourceTag/"));
  const checks = new Map(lines.map(parse).map((check) => [kind(check).join(), check]));
  const problems = await functionRoleProblems();
  for (const check of checks.values()) {
    const problem = await problemWith(check);
    if (problem) problems.push(`${check.principal} ${check.action} on ${check.resource}: ${problem}`);
  }
  console.log(`${checks.size} distinct calls simulated, of ${new Set([...checks.values()].map((c) => c.action)).size} actions`);
  problems.forEach((problem) => console.error(problem));
  process.exitCode = problems.length ? 1 : 0;
}

main(process.argv[2]);
