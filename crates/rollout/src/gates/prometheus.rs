//! An instant query, and what its result says beside a threshold.

use std::collections::BTreeMap;

use http::{Request, header};
use nodeward_core::text;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Answer, Reply, answered};
use crate::policy::Threshold;

const QUERY_PATH: &str = "/api/v1/query";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    data: Option<Data>,
    error: String,
    /// Thanos and Mimir tell so of a result that lacks some of its data.
    warnings: Vec<String>,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Vector(Vec<Series>),
    Scalar(Sample),
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    value: Sample,
}

type Sample = (IgnoredAny, String);

pub(super) fn request(url: &str, threshold: &Threshold) -> http::Result<Request<Vec<u8>>> {
    let server = url.trim_end_matches('/').trim_end_matches(QUERY_PATH);
    let form = form_urlencoded::Serializer::new(String::new())
        .append_pair("query", &threshold.query)
        .finish();
    Request::post(format!("{server}{QUERY_PATH}"))
        .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
        .body(form.into_bytes())
}

pub(super) fn judge(reply: &Reply, threshold: &Threshold) -> Answer {
    let Response { data, error, warnings } = serde_json::from_str(&reply.body).unwrap_or_default();
    let series = match data {
        _ if !reply.status.is_success() => return Answer::Unknown(answered(reply.status, &error)),
        Some(Data::Vector(series)) => series,
        Some(Data::Scalar(value)) => vec![Series { metric: BTreeMap::new(), value }],
        None => return Answer::Unknown("gives neither an instant vector nor a scalar".to_owned()),
    };
    let values = series.iter().map(|it| (it, it.value.1.parse::<f64>().unwrap_or(f64::NAN)));
    // A ratio is NaN where nothing happened, which is no data and no failure.
    let mut values = values.filter(|(_, value)| !value.is_nan()).peekable();
    if values.peek().is_none() {
        return Answer::Unknown("has no data".to_owned());
    }
    let failure = values.find_map(|(series, value)| {
        let below =
            threshold.min.filter(|min| value < *min).map(|min| format!("below the min {min}"));
        let above =
            threshold.max.filter(|max| value > *max).map(|max| format!("above the max {max}"));
        Some(format!("gives {value}{}, {}", labels(series), below.or(above)?))
    });
    match (failure, warnings.first()) {
        (Some(failure), _) => Answer::Failed(failure),
        (None, Some(warning)) => Answer::Unknown(format!("warns {:?}", text::clip(warning, 200))),
        (None, None) => Answer::Passed,
    }
}

fn labels(series: &Series) -> String {
    let pairs = series.metric.iter().map(|(name, value)| format!("{name}={value:?}"));
    match text::clip(&pairs.collect::<Vec<_>>().join(", "), 200) {
        pairs if pairs.is_empty() => pairs,
        pairs => format!(" for {{{pairs}}}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn answer(values: &[&str], warnings: &Value) -> Answer {
        let series = |value: &&str| json!({"metric": {"node": "a"}, "value": [1.5, value]});
        let data =
            json!({"resultType": "vector", "result": values.iter().map(series).collect::<Value>()});
        let body = json!({"data": data, "warnings": warnings}).to_string();
        let threshold = Threshold { query: String::new(), min: Some(0.0), max: Some(0.05) };
        judge(&Reply { status: http::StatusCode::OK, body }, &threshold)
    }

    #[test]
    fn every_series_must_pass_and_no_data_never_does() {
        let none = json!([]);
        assert_eq!(answer(&["0", "0.05", "NaN"], &none), Answer::Passed);
        let failure = r#"gives 0.2 for {node="a"}, above the max 0.05"#;
        assert_eq!(answer(&["0", "0.2"], &none), Answer::Failed(failure.to_owned()));
        assert!(matches!(answer(&["-Inf"], &none), Answer::Failed(_)));
        for partial in [answer(&[], &none), answer(&["NaN"], &none), answer(&["0"], &json!(["x"]))]
        {
            assert!(matches!(partial, Answer::Unknown(_)), "{partial:?}");
        }
    }
}
