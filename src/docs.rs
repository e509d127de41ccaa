//! Runs the Rust examples of the README and of `docs/` as doctests.

macro_rules! pages {
    ($($(#[$condition:meta])? $name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            $(#[$condition])?
            #[doc = include_str!(concat!("../", $path))]
            mod $name {}
        )*

        #[cfg(test)]
        const LISTED: &[&str] = &[$($path),*];
    };
}

// On these pages rustdoc takes an unlabelled block for Rust, so label the others `text` or `sh`.
pages! {
    readme: "README.md",
    filter: "docs/filter.md",
    followers: "docs/followers.md",
    guide: "docs/guide.md",
    migrating: "docs/migrating.md",
    monitoring: "docs/monitoring.md",
    #[cfg(feature = "typed")]
    typed: "docs/typed.md",
    ycsb: "docs/ycsb.md",
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::LISTED;

    /// What keeps the Rust blocks of a page from being tested just as a reader sees them.
    fn faults(text: &str, listed: bool) -> Vec<&'static str> {
        let mut faults = Vec::new();
        let mut lines = text.lines().map(str::trim);
        while let Some(label) = lines.find_map(|line| line.strip_prefix("```")) {
            let block: Vec<_> =
                lines.by_ref().take_while(|line| !line.starts_with("```")).collect();
            let label = label.trim().to_lowercase();
            if !label.starts_with("rust") && label != "rs" {
                continue;
            }
            if !listed {
                faults.push("a Rust block, but the page is not listed in src/docs.rs");
            }
            if label == "rs" || label.contains("ignore") {
                faults.push("a label under which rustdoc skips the block");
            }
            if block.iter().any(|line| *line == "#" || line.starts_with("# ")) {
                faults.push("a hidden line, which GitHub would show");
            }
        }
        faults
    }

    #[test]
    fn every_rust_block_is_a_doctest() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let files = [root.to_owned(), root.join("docs")].map(|dir| fs::read_dir(dir).unwrap());
        let paths = files.into_iter().flatten().map(|file| file.unwrap().path());
        let mut listed_pages = 0;
        for path in paths.filter(|path| path.extension() == Some("md".as_ref())) {
            let listed = LISTED.iter().any(|page| root.join(page) == path);
            listed_pages += usize::from(listed);
            let faults = faults(&fs::read_to_string(&path).unwrap(), listed);
            assert!(faults.is_empty(), "{path:?} has {}", faults[0]);
        }
        assert_eq!(listed_pages, LISTED.len());
    }

    #[test]
    fn untested_blocks_are_noticed() {
        let page = "```sh\n# a comment\n```\n\n```rust\nfn main() {}\n```\n";
        assert!(faults(page, true).is_empty());
        assert_eq!(faults(page, false).len(), 1);
        assert_eq!(faults("```rust,ignore\n```", true).len(), 1);
        assert_eq!(faults("```rust\n# use std::fs;\n```", true).len(), 1);
    }
}
