from hypothesis import given
from hypothesis import strategies as st

from landlens.io.products.file_names import parse_layer_name

WORDS = st.lists(st.sampled_from(["clip", "Site7", "20230601", "v2", "(Raw)"]), max_size=3)


@given(WORDS, WORDS, st.sampled_from("_-. "), st.sampled_from(["B04", "b4", "band4", "B04_10m"]))
def test_parse_layer_name_separates_scene_from_layer(prefix, suffix, separator, code):
    band, quality = (
        parse_layer_name(separator.join([*prefix, layer, *suffix])) for layer in (code, "SCL_20m")
    )
    assert (band.role, band.label, quality.mask_kind) == ("band", "B4", "scl")
    assert band.scene == quality.scene == "_".join(w.strip("()").lower() for w in prefix + suffix)
