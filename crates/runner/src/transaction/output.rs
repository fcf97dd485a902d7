//! The part of a program's output that belongs in a status.

const LINES: usize = 5;
const LONGEST_LINE: usize = 150;
const LONGEST_LAST_LINE: usize = 550;

/// The last lines, without a stack trace. A Go program prints its stack after the cause.
pub(super) fn last_lines(output: &str) -> String {
    let mut kept: Vec<&str> = Vec::new();
    let mut names_function = false;
    for line in output.lines().rev().map(str::trim).filter(|line| !line.is_empty()) {
        let is_stack = names_function || is_location(line) || is_trace_heading(line);
        names_function = is_location(line);
        if !is_stack && kept.len() < LINES {
            let longest = if kept.is_empty() { LONGEST_LAST_LINE } else { LONGEST_LINE };
            kept.push(&line[..line.floor_char_boundary(longest)]);
        }
    }
    kept.reverse();
    kept.join("\n")
}

/// The line after a function's name: `/src/main.go:12 +0x1d`, or Rust's `at src/main.rs:12:5`.
fn is_location(line: &str) -> bool {
    let mut words = line.strip_prefix("at ").unwrap_or(line).split(' ');
    let place = words.next().and_then(|word| word.split_once(':'));
    place.is_some_and(|(file, number)| {
        [".go", ".s", ".rs"].iter().any(|extension| file.ends_with(extension))
            && number.split(':').all(|part| part.parse::<u32>().is_ok())
    }) && words.all(|word| word.contains("0x"))
}

fn is_trace_heading(line: &str) -> bool {
    let is_register = matches!(
        line.split_whitespace().collect::<Vec<_>>()[..],
        [name, value] if name.len() <= 6 && value.starts_with("0x")
    );
    is_register
        || line.starts_with("goroutine ") && line.ends_with("]:")
        || line.ends_with("frames elided...")
        || matches!(line, "runtime stack:" | "stack backtrace:")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_outlasts_a_stack_of_any_length() {
        let frame =
            "k8s.io/klog/v2.Fatal({0xc000, 0x1})\n\t/src/klog.go:1634 +0x7c fp=0xc0 sp=0xc1\n";
        let routine = format!(
            "\ngoroutine 1 gp=0xc0 [running]:\n{}created by main.run in goroutine 1\n\tmain.go:9\n",
            frame.repeat(40)
        );
        let cause = "F1229 12:00:00.1 7 server.go:12] no such table: meta";
        let output = format!("starting\n{cause}\n{}rip    0x4711\n", routine.repeat(30));
        assert_eq!(last_lines(&output), format!("starting\n{cause}"));
    }

    #[test]
    fn a_message_that_names_a_source_file_is_kept() {
        let output = "1\n2\n3\n4\nreading\nconfig.go:12: no such key";
        assert_eq!(last_lines(output), "2\n3\n4\nreading\nconfig.go:12: no such key");
    }
}
