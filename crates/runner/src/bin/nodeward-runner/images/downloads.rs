//! The layers that a job's pulls need, and how much of each has arrived.

use std::collections::{BTreeMap, HashSet};

use super::manifest::{Descriptor, Manifest};

#[derive(Debug, Default)]
pub(super) struct Downloads {
    /// The layers of the images that the node had before.
    present: HashSet<String>,
    /// By digest: the size of each other layer, and how much of it has arrived.
    layers: BTreeMap<String, (u64, u64)>,
    /// By id: the images that are not whole yet.
    unfinished: BTreeMap<String, Manifest>,
}

impl Downloads {
    pub(super) fn note_present(&mut self, image: Manifest) {
        self.present.extend(image.layers.into_iter().map(|layer| layer.digest));
    }

    pub(super) fn begin(&mut self, image: &Manifest) {
        for layer in image.layers.iter().filter(|layer| !self.present.contains(&layer.digest)) {
            self.layers.entry(layer.digest.clone()).or_insert((layer.size, 0));
        }
        self.unfinished.insert(image.id().to_owned(), image.clone());
    }

    /// Forgets an image that will not arrive, and gives the layers that no other needs.
    pub(super) fn give_up(&mut self, id: &str) -> Vec<Descriptor> {
        let mut layers = self.unfinished.remove(id).map(|it| it.layers).unwrap_or_default();
        let needed: HashSet<_> =
            self.unfinished.values().flat_map(|it| &it.layers).map(|it| &it.digest).collect();
        layers.retain(|layer| !needed.contains(&layer.digest));
        layers
    }

    /// Likewise for an image that has arrived. Its layers count as received, whether or not the
    /// runtime keeps them once they are unpacked.
    pub(super) fn finish(&mut self, id: &str) -> Vec<Descriptor> {
        if let Some(image) = self.unfinished.get(id).cloned() {
            image.layers.iter().for_each(|layer| self.note(&layer.digest, layer.size));
            self.note_present(image);
        }
        self.give_up(id)
    }

    pub(super) fn note(&mut self, digest: &str, offset: u64) {
        if let Some((size, received)) = self.layers.get_mut(digest) {
            *received = offset.min(*size);
        }
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = &Manifest> {
        self.unfinished.values()
    }

    /// The layers of unfinished images that are to be fetched.
    pub(super) fn awaited(&self) -> Vec<Descriptor> {
        let layers = self.unfinished().flat_map(|image| &image.layers);
        layers.filter(|layer| !self.present.contains(&layer.digest)).cloned().collect()
    }

    /// How much more of the disk the image will take. Of the layers that an `earlier` try was let
    /// fetch, one that is whole may be unpacked already, and so counts no more.
    pub(super) fn room_needed(&self, image: &Manifest, earlier: &HashSet<String>) -> u64 {
        let lacking = image.layers.iter().filter(|layer| !self.present.contains(&layer.digest));
        let rest = |layer: &Descriptor| match self.layers.get(&layer.digest).map_or(0, |it| it.1) {
            received if received == layer.size && earlier.contains(&layer.digest) => 0,
            received => layer.size_on_disk().saturating_sub(received),
        };
        lacking.map(rest).fold(0, u64::saturating_add)
    }

    /// The bytes that have arrived, and those that are to.
    pub(super) fn totals(&self) -> (u64, u64) {
        self.layers.values().fold((0, 0), |(received, total): (u64, u64), (size, part)| {
            (received.saturating_add(*part), total.saturating_add(*size))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a compressed layer of 10 bytes.
    fn image(layers: &str) -> Manifest {
        let blob = |digest: String| Descriptor { media_type: "tar+gzip".into(), digest, size: 10 };
        Manifest {
            config: blob(layers.into()),
            layers: layers.chars().map(|it| blob(it.into())).collect(),
        }
    }

    #[test]
    fn a_layer_counts_once_and_only_if_the_node_lacked_it() {
        let mut downloads = Downloads::default();
        downloads.note_present(image("a"));
        downloads.begin(&image("abc"));
        downloads.begin(&image("bd"));
        downloads.note("b", 4);
        assert_eq!(
            (downloads.totals(), downloads.room_needed(&image("abc"), &HashSet::new())),
            ((4, 30), 76)
        );

        let spare: String = downloads.finish("abc").into_iter().map(|it| it.digest).collect();
        assert_eq!(spare, "ac");
        assert_eq!(
            (downloads.totals(), downloads.room_needed(&image("bd"), &HashSet::new())),
            ((20, 30), 40)
        );
    }

    #[test]
    fn a_layer_that_an_earlier_try_may_have_unpacked_is_not_counted_twice() {
        let mut downloads = Downloads::default();
        downloads.begin(&image("ab"));
        downloads.note("a", 10);
        let earlier = HashSet::from(["a".to_owned(), "b".to_owned()]);
        assert_eq!(
            [HashSet::new(), earlier].map(|it| downloads.room_needed(&image("ab"), &it)),
            [70, 40]
        );
    }
}
