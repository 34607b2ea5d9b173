//! Translates a trigger's filter of branches or tags.
//!
//! In CodePipeline only `**` matches `/`, while in a pipeline file `*` does too. So each glob with a `*` gets an
//! exclusion of the names in which that `*` would match a `/`.

use towpath_core::trigger::RefPatterns;

/// CodePipeline allows 8 globs in a filter, but each group in braces multiplies them.
const MOST_GLOBS: usize = 64;

/// A glob without braces, cut at its wildcards.
#[derive(Clone, Default, PartialEq)]
struct Glob(Vec<Token>);

#[derive(Clone, PartialEq)]
enum Token {
    Char(char),
    /// A class of characters, as a pipeline file writes it. It never matches `/`.
    Class(String),
    Star,
    TwoStars,
}

/// One filter's globs, in as many lists as it needs. A name passes the filter if it matches any list.
pub struct Lists {
    pub lists: Vec<Vec<String>>,
    /// Whether the lists match every name that the filter did. They never match any other.
    pub is_exact: bool,
}

/// Returns one glob for each choice among the groups in braces, or `None` if the text is no glob.
fn parse(text: &str) -> Option<Vec<Glob>> {
    let (mut done, mut group, mut chars) = (vec![Glob::default()], None::<Vec<Glob>>, text.chars().peekable());
    while let Some(c) = chars.next() {
        let token = match (c, &mut group) {
            ('{', Some(_)) => return None,
            ('{', None) => {
                group = Some(vec![Glob::default()]);
                continue;
            }
            (',', Some(choices)) => {
                choices.push(Glob::default());
                continue;
            }
            ('}', Some(_)) => {
                let choices = group.take().filter(|choices| choices.len() * done.len() <= MOST_GLOBS)?;
                let joined = |start: &Glob| Vec::from_iter(choices.iter().map(|it| Glob([&*start.0, &*it.0].concat())));
                done = done.iter().flat_map(joined).collect();
                continue;
            }
            ('*', _) if chars.next_if_eq(&'*').is_some() => Token::TwoStars,
            ('*', _) => Token::Star,
            ('?', _) => Token::Class("[!/]".to_owned()),
            ('[', _) => class(&mut chars)?,
            ('\\', _) => Token::Char(chars.next()?),
            _ => Token::Char(c),
        };
        match &mut group {
            Some(choices) => choices.last_mut()?.0.push(token),
            None => done.iter_mut().for_each(|glob| glob.0.push(token.clone())),
        }
    }
    group.is_none().then_some(done)
}

fn class(chars: &mut impl Iterator<Item = char>) -> Option<Token> {
    let mut inner = String::new();
    loop {
        match chars.next()? {
            ']' => break,
            c => inner.push(c),
        }
    }
    let is_odd = matches!(&*inner, "" | "!") || inner.starts_with('^') || inner.contains('/');
    let (inner, dash) = inner.strip_suffix('-').map_or((&*inner, ""), |rest| (rest, "-"));
    let slash = if inner.starts_with('!') { "/" } else { "" };
    (!is_odd).then(|| Token::Class(format!("[{inner}{slash}{dash}]")))
}

impl Glob {
    /// Writes the glob. The `*` at the position `crossing` becomes one that must match a `/`.
    fn write(&self, crossing: Option<usize>) -> String {
        let (mut text, mut after_star) = (String::new(), false);
        for (at, token) in self.0.iter().enumerate() {
            let is_star = matches!(token, Token::Star | Token::TwoStars);
            match token {
                Token::Char(c) if "*?[]{}\\".contains(*c) || (*c == '!' && at == 0) => text.extend(['\\', *c]),
                Token::Char(c) => text.push(*c),
                Token::Class(class) => text += class,
                Token::Star | Token::TwoStars => {
                    text += if after_star { "" } else { "*" };
                    text += if crossing == Some(at) { "/*" } else { "" };
                }
            }
            after_star = is_star;
        }
        text
    }

    fn has(&self, token: Token) -> bool {
        self.0.contains(&token)
    }

    /// Returns how many slashes each name that the glob matches has, if that is one number.
    fn depth(&self) -> Option<usize> {
        (!self.has(Token::TwoStars)).then(|| self.0.iter().filter(|it| **it == Token::Char('/')).count())
    }

    /// Returns whether no name can match both globs, even if `*` matches `/`.
    fn is_apart_from(&self, other: &Glob) -> bool {
        let both = self.0.iter().zip(&other.0);
        both.take_while(|it| matches!(it, (Token::Char(_), Token::Char(_)))).any(|(own, other)| own != other)
    }

    /// Returns whether the exclusions that either glob needs take nothing from the other.
    fn can_share_with(&self, other: &Glob) -> bool {
        let needs_none = !self.has(Token::Star) && !other.has(Token::Star);
        needs_none || self.is_apart_from(other) || (self.depth().is_some() && self.depth() == other.depth())
    }
}

/// Translates a filter. Without `includes` it starts from every name. Returns `None` if a glob is not understood.
pub fn translate(includes: &[String], excludes: &[String]) -> Option<Lists> {
    let all = |texts: &[String]| Some(texts.iter().map(|text| parse(text)).collect::<Option<Vec<_>>>()?.concat());
    let (mut includes, excludes) = (all(includes)?, all(excludes)?);
    if includes.is_empty() {
        includes.push(Glob(vec![Token::TwoStars]));
    }
    if includes.len() + excludes.len() > MOST_GLOBS {
        return None;
    }
    let mut groups: Vec<Vec<&Glob>> = Vec::new();
    for glob in &includes {
        let depths_agree =
            |other: &Glob| other.depth() == glob.depth() || !excludes.iter().any(|it| it.has(Token::Star));
        match groups.iter_mut().find(|group| group.iter().all(|it| it.can_share_with(glob) && depths_agree(it))) {
            Some(group) => group.push(glob),
            None => groups.push(vec![glob]),
        }
    }
    let mut is_exact = !includes.iter().any(|glob| glob.has(Token::Star) && glob.has(Token::TwoStars));
    let mut lists = Vec::new();
    for group in groups {
        let mut list: Vec<String> = group.iter().map(|glob| glob.write(None)).collect();
        for glob in &group {
            let stars = (0..glob.0.len()).filter(|&at| glob.0[at] == Token::Star);
            list.extend(stars.map(|at| format!("!{}", glob.write(Some(at)))));
        }
        for excluded in &excludes {
            if !excluded.has(Token::Star) {
                list.push(format!("!{}", excluded.write(None)));
                continue;
            }
            let depths = |glob: &Glob| glob.depth().zip(excluded.depth());
            let is_near = |glob: &&&Glob| !glob.is_apart_from(excluded) && depths(glob).is_none_or(|(a, b)| a == b);
            let near: Vec<_> = group.iter().filter(is_near).collect();
            is_exact &= near.iter().all(|glob| depths(glob).is_some());
            list.extend((!near.is_empty()).then(|| format!("!{}", excluded.write(None))));
        }
        lists.push(list);
    }
    Some(Lists { lists, is_exact })
}

pub fn matches(list: &[String], name: &str) -> bool {
    RefPatterns(list.to_vec()).matcher()(name)
}

/// Returns the text that every name which the glob matches begins with.
fn start(glob: &str) -> &str {
    glob.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default()
}

/// Returns whether the glob matches only the name that it spells.
pub fn is_literal(glob: &str) -> bool {
    start(glob) == glob && !glob.starts_with('!')
}

/// Returns the glob that matches only this name.
pub fn literal(name: &str) -> String {
    Glob(name.chars().map(Token::Char).collect()).write(None)
}

/// Returns false if no name can match both lists.
pub fn may_overlap(first: &[String], second: &[String]) -> bool {
    let includes = |list: &[String]| Vec::from_iter(list.iter().filter(|it| !it.starts_with('!')).cloned());
    let overlap = |a: &String, b: &String| match (is_literal(a), is_literal(b)) {
        (true, _) => matches(second, a),
        (_, true) => matches(first, b),
        _ => start(a).starts_with(start(b)) || start(b).starts_with(start(a)),
    };
    includes(first).iter().any(|a| includes(second).iter().any(|b| overlap(a, b)))
}
