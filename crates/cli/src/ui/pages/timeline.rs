//! Draws a [`Timeline`]. Each row also says in words what its bar shows.

use std::ops::Range;

use jiff::Timestamp;
use maud::{Markup, html};

use crate::explain::{Part, Timeline, WaveLine, WindowLine};
use crate::ui::html::{self, badge};

/// In percent of the axis, so that a short part stays visible.
const NARROWEST: f64 = 0.6;

pub(super) fn draw(Timeline { span, waves, windows }: &Timeline, now: Timestamp) -> Markup {
    let track = |parts: &mut dyn Iterator<Item = (&str, &Range<Timestamp>)>| {
        html! {
            svg.track aria-hidden="true" {
                @for (class, range) in parts.filter(|(_, range)| range.start <= span.end) { (bar(class, range, span)) }
                @if (span.start..=span.end).contains(&now) {
                    @let x = format!("{:.1}%", position(now, span).min(99.8));
                    line.now x1=(x) x2=(x) y1="0" y2="100%" {}
                }
            }
        }
    };
    html! {
        section #waves {
            h2 { "Waves" }
            div.card.timeline {
                @for WaveLine { number, state, tone, facts, parts } in waves {
                    div.wave {
                        div {
                            strong { "Wave " (number) } " " (badge(*tone, state))
                            p.faint { (html::prose(&facts.join(" · "))) }
                        }
                        (track(&mut parts.iter().map(|(part, range)| (class_of(*part), range))))
                    }
                }
                @for WindowLine { zone, state, spans } in windows {
                    div.wave.window {
                        p { "Window" @if let Some(zone) = zone { " in " (zone) } " " span.faint { (state) } }
                        (track(&mut spans.iter().map(|range| ("window", range))))
                    }
                }
                div.wave.axis {
                    ul.legend {
                        @for (class, name) in [("work", "nodes at work"), ("soak", "soak and gates"), ("expected", "forecast"), ("window", "open window")] {
                            li { svg.track.sample aria-hidden="true" { (bar(class, span, span)) } (name) }
                        }
                    }
                    p.faint { span { (html::time(span.start, now)) } span { (html::time(span.end, now)) } }
                }
            }
        }
    }
}

fn class_of(part: Part) -> &'static str {
    match part {
        Part::Work => "work",
        Part::Soak => "soak",
        Part::Forecast => "expected",
    }
}

fn bar(class: &str, range: &Range<Timestamp>, span: &Range<Timestamp>) -> Markup {
    let start = position(range.start, span).min(100.0 - NARROWEST);
    let width = (position(range.end, span) - start).max(NARROWEST);
    let (y, height) = if class == "soak" { ("38%", "24%") } else { ("12%", "76%") };
    html! { rect.(class) x=(format!("{start:.1}%")) width=(format!("{width:.1}%")) y=(y) height=(height) rx="2" {} }
}

/// In percent.
fn position(time: Timestamp, span: &Range<Timestamp>) -> f64 {
    let share =
        time.duration_since(span.start).div_duration_f64(span.end.duration_since(span.start));
    100.0 * share.clamp(0.0, 1.0)
}
