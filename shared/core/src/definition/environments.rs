//! Reads `environments`, and selects those that a stage's `each` names.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use globset::GlobSet;
use regex::Regex;

use super::faults::Faults;
use super::values::{self, UniqueNames};
use super::{expression, keys};
use crate::diagnostic::Position;
use crate::limits;
use crate::person::ROLE_ARN;
use crate::plan::Environment;
use crate::text::regex;
use crate::yaml::{self, Entry, Node, quote};

/// The most globs under `each` in one file. Each glob is compiled and tried on every environment, which takes time.
const MOST_GLOBS: usize = 500;

static REGION: LazyLock<Regex> = LazyLock::new(|| regex("^[a-z]{2,4}(-[a-z]{2,16}){1,3}-[0-9]{1,2}$"));
static ROLE_NAME: LazyLock<Regex> = LazyLock::new(|| regex("^[A-Za-z0-9_+=,.@/-]+$"));

#[derive(Default)]
pub(super) struct Environments {
    pub list: Vec<Environment>,
    positions: Vec<Position>,
    /// The indexes in `list` for each name. The name of an entry with `regions` covers all of its environments.
    by_name: BTreeMap<String, Range<usize>>,
    used: HashSet<usize>,
    globs: usize,
    /// Whether some environments could not be read. An unknown name is then not reported, because it may only be a
    /// consequence.
    incomplete: bool,
}

impl Environments {
    pub fn read(node: Option<&Node>, faults: &mut Faults) -> Environments {
        let mut all = Environments::default();
        let Some(node) = node else { return all };
        all.incomplete = node.map().is_none() && !node.is_null();
        let mut names = UniqueNames::default();
        for entry in values::entries(node, "`environments`", faults) {
            if all.add(entry, &mut names, faults).is_none() {
                all.incomplete = true;
                break;
            }
        }
        all
    }

    /// Adds the environments of one entry. Returns `None` if a limit is reached.
    fn add(&mut self, entry: &Entry, names: &mut UniqueNames, faults: &mut Faults) -> Option<()> {
        values::check_name(&entry.key, entry.position, "environment", faults);
        names.take(&entry.key, entry.position, "environment", faults);
        let environment = read_one(entry, faults);
        let (first, regions) = (self.list.len(), regions(&entry.value, faults));
        self.incomplete |= regions.is_none();
        for (region, position) in regions.unwrap_or_default() {
            let name = format!("{}-{region}", entry.key);
            if values::is_name(&entry.key) {
                values::check_name(&name, position, "environment", faults);
            }
            names.take(&name, position, "environment", faults);
            self.push(Environment { name, region: Some(region), ..environment.clone() }, position, faults)?;
        }
        if self.list.len() == first {
            self.push(environment, entry.position, faults)?;
        }
        self.by_name.insert(entry.key.to_string(), first..self.list.len());
        Some(())
    }

    fn push(&mut self, environment: Environment, position: Position, faults: &mut Faults) -> Option<()> {
        let index = self.list.len();
        if index == limits::ENVIRONMENTS {
            let cause = format!("there are more environments than the limit of {}", limits::ENVIRONMENTS);
            return faults.refuse(position, cause, "split the pipeline");
        }
        let vars: usize = environment.vars.iter().map(|(name, value)| name.len() + value.len() + 8).sum();
        let role = environment.role.as_ref().map_or(0, String::len);
        faults.reserve(vars + role + environment.name.len(), position).then_some(())?;
        self.by_name.insert(environment.name.clone(), index..index + 1);
        self.list.push(environment);
        self.positions.push(position);
        Some(())
    }

    /// Returns the environments that `each` selects, in the order in which it names them. An exclusion applies wherever
    /// it is in the list, and a list of exclusions alone starts from all environments.
    pub fn select(&mut self, each: &Node, faults: &mut Faults) -> Vec<usize> {
        let (mut chosen, mut left_out, mut is_valid) = (Vec::new(), HashSet::new(), true);
        let mut only_excludes = !each.items().is_empty();
        for item in each.items() {
            let pattern = values::text(item, "each", faults);
            let found = pattern.and_then(|pattern| self.matching(pattern, item.position, faults));
            let found = found.filter(|found| faults.reserve(found.len(), item.position));
            is_valid &= found.is_some();
            if pattern.is_some_and(|pattern| pattern.starts_with('!')) {
                left_out.extend(found.unwrap_or_default());
            } else {
                only_excludes = false;
                chosen.extend(found.unwrap_or_default());
            }
        }
        if only_excludes {
            chosen.extend(0..self.list.len());
        }
        chosen.retain(|&index| left_out.insert(index));
        if chosen.is_empty() && is_valid {
            let advice = "name one, or remove `each` to run the stage once";
            faults.error(each.position, "`each` leaves no environment", advice);
        }
        self.used.extend(&chosen);
        chosen
    }

    fn matching(&mut self, pattern: &str, position: Position, faults: &mut Faults) -> Option<Vec<usize>> {
        if faults.is_over_limit() {
            return None;
        }
        let name = pattern.strip_prefix('!').unwrap_or(pattern);
        let is_glob = name.contains(['*', '?', '[', '{']);
        let found: Vec<usize> = match self.by_name.get(name) {
            Some(range) => range.clone().collect(),
            None if is_glob => self.matching_glob(pattern, position, faults)?,
            None => Vec::new(),
        };
        if found.is_empty() && !self.incomplete && faults.is_new(position, name) {
            let cause = if is_glob { "no environment matches" } else { "unknown environment" };
            let advice = match self.list.is_empty() {
                true => "declare it under `environments`; `dev: {}` is enough".to_owned(),
                false => yaml::one_of(name, self.by_name.keys().map(String::as_str)),
            };
            faults.error(position, format!("{cause} {}", quote(name)), advice);
        }
        (!found.is_empty()).then_some(found)
    }

    fn matching_glob(&mut self, pattern: &str, position: Position, faults: &mut Faults) -> Option<Vec<usize>> {
        self.globs += 1;
        if self.globs > MOST_GLOBS {
            if self.globs == MOST_GLOBS + 1 {
                let cause = format!("there are more globs under `each` than the limit of {MOST_GLOBS}");
                faults.error(position, cause, "use fewer, or name the environments");
            }
            return None;
        }
        match GlobSet::new([values::glob(pattern, position, faults)?]) {
            Ok(glob) => Some((0..self.list.len()).filter(|&index| glob.is_match(&self.list[index].name)).collect()),
            Err(_) => {
                faults.refuse(position, format!("{} is too complex a glob", quote(pattern)), "write a simpler one")
            }
        }
    }

    pub fn warn_of_unused(&self, faults: &mut Faults) {
        for index in (0..self.list.len()).filter(|index| !self.used.contains(index)) {
            let cause = format!("no stage uses environment {}", quote(&self.list[index].name));
            faults.warning(self.positions[index], cause, "add it to a stage's `each`, or remove it");
        }
    }
}

fn read_one(Entry { key, value: node, .. }: &Entry, faults: &mut Faults) -> Environment {
    keys::check(node, &keys::ENVIRONMENT, faults);
    // A bad value is replaced by empty text, so that expressions which use it cause no second error.
    let mut environment = Environment {
        preview: node.get("preview").and_then(|node| values::boolean(node, "preview", faults)).unwrap_or(false),
        name: key.chars().take(2 * values::NAME_LENGTH).collect(),
        account: node.get("account").map(|node| account(node, faults).unwrap_or_default()),
        region: node.get("regions").map(|_| String::new()),
        role: None,
        vars: node.get("vars").map(|node| vars(node, faults)).unwrap_or_default(),
    };
    if let Some(node) = node.get("region") {
        environment.region = Some(region(node, faults).unwrap_or_default());
    }
    if let Some(node) = node.get("role") {
        environment.role = role(node, &mut environment.account, faults);
    }
    environment
}

fn account(node: &Node, faults: &mut Faults) -> Option<String> {
    let id = account_id(values::text(node, "account", faults)?);
    id.map_err(|advice| faults.error(node.position, format!("{} is not an AWS account id", values::show(node)), advice))
        .ok()
}

/// Returns the account id as 12 digits, or advice on how to write it.
pub(super) fn account_id(text: &str) -> Result<String, &'static str> {
    // AWS's console shows ids as 1111-2222-3333.
    let digits = text.trim().replace('-', "");
    match digits.bytes().all(|byte| byte.is_ascii_digit()) {
        true if digits.len() == 12 => Ok(digits),
        true if digits.len() < 12 => Err("write all 12 digits, leading zeros too"),
        _ => Err("write its 12 digits"),
    }
}

fn region(node: &Node, faults: &mut Faults) -> Option<String> {
    if node.list().is_some() {
        return faults.refuse(node.position, "`region` takes one region, not a list", "write `regions` for several");
    }
    let region = values::text(node, "region", faults)?;
    if !REGION.is_match(region) {
        let cause = format!("{} is not an AWS region", quote(region));
        return faults.refuse(node.position, cause, "write its code, such as `eu-west-1`");
    }
    Some(region.to_owned())
}

/// Reads `regions`. Returns an empty list if the key is absent, and `None` after an error.
fn regions(environment: &Node, faults: &mut Faults) -> Option<Vec<(String, Position)>> {
    let Some(Entry { position, value, .. }) = environment.entry("regions") else { return Some(Vec::new()) };
    if environment.get("region").is_some() {
        faults.error(*position, "this environment has both `region` and `regions`", "keep one of them");
    }
    if value.items().is_empty() {
        return faults.refuse(value.position, "`regions` is empty", "name a region, or remove it");
    }
    let regions: Vec<_> = value.items().iter().map(|item| Some((region(item, faults)?, item.position))).collect();
    regions.into_iter().collect()
}

/// Reads `role`. A role's ARN implies the environment's account, so it sets `account` or must agree with it.
fn role(node: &Node, account: &mut Option<String>, faults: &mut Faults) -> Option<String> {
    let role = values::text(node, "role", faults)?;
    if let Some(arn) = ROLE_ARN.captures(role) {
        let account = account.get_or_insert_with(|| arn[1].to_owned());
        if !account.is_empty() && *account != arn[1] {
            let cause = format!("this role is in account {}, but the environment is in {account}", &arn[1]);
            faults.error(node.position, cause, "correct one of them, or give only the role's name");
        }
    } else if !ROLE_NAME.is_match(role) {
        let advice = "write a name such as `Deployer`, or `arn:aws:iam::111111111111:role/Deployer`";
        faults.error(node.position, format!("{} is not an IAM role", quote(role)), advice);
    }
    Some(role.to_owned())
}

fn vars(node: &Node, faults: &mut Faults) -> BTreeMap<String, String> {
    let mut vars = BTreeMap::new();
    for entry in values::entries(node, "`vars`", faults) {
        values::check_variable(entry, faults);
        let value = values::any_text(&entry.value, &entry.key, faults).unwrap_or_default();
        if value.contains(expression::OPEN) {
            let cause = format!("the `${{{{` in {} stays as it is: a var holds no expressions", quote(&entry.key));
            faults.warning(entry.value.position, cause, "to have it filled in, move it to a step's `env`");
        }
        vars.insert(entry.key.to_string(), value.to_owned());
    }
    vars
}
