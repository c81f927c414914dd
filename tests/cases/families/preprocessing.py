"""Numeric preprocessing and image augmentation."""

from tests.cases.case import KERAS_3, TF_KERAS, L, chain, fan, graph
from tests.cases.families.convolution import FIRST
from tests.cases.feeds import VECTOR, floats, integers, pixels, positive

PHOTO = pixels(6, 8, 3)
IDS = integers(4, below=5)
SOUND = floats(64)
BOUNDARIES = [-0.7, 0.0, 0.9]


def resizing(name, *interpolations, **options):
    sizes = ((4, 3), (9, 10))
    layers = [L.Resizing(*size, kind) for kind in interpolations for size in sizes]
    return fan(f"preprocessing/{name}", pixels(6, 8, 1), *layers, **options)


def weighted_counts(k, ids, weights):
    return k.CategoryEncoding(5, "count")(ids, count_weights=weights)


ROWS = [
    fan(
        "preprocessing/rescaling",
        PHOTO,
        L.Rescaling(1 / 127.5, offset=-1),
        L.Rescaling([0.1, 0.2, 0.3], offset=[1.0, 0.0, -1.0]),
    ),
    chain("preprocessing/bytes", integers(3, 3, 1, below=256, dtype="uint8"), L.Rescaling(1 / 255)),
    resizing("resizing", "bilinear", "nearest"),
    resizing("resizing_wide_kernels", "bicubic", "lanczos3", "lanczos5"),
    resizing("resizing_other_kernels", "area", "gaussian", "mitchellcubic", only=TF_KERAS),
    chain("preprocessing/resizing_unknown_size", pixels(None, None, 1), L.Resizing(4, 9)),
    fan(
        "preprocessing/resizing_cropped",
        PHOTO,
        *(L.Resizing(*size, crop_to_aspect_ratio=True) for size in ((4, 4), (2, 7))),
    ),
    fan(
        "preprocessing/resizing_keras3",
        PHOTO,
        L.Resizing(5, 5, pad_to_aspect_ratio=True, fill_value=9.0),
        L.Resizing(3, 8, pad_to_aspect_ratio=True),
        L.Resizing(3, 3, antialias=True),
        L.Resizing(4, 5, **FIRST),
        L.CenterCrop(5, 2, **FIRST),
        only=KERAS_3,
    ),
    fan("preprocessing/center_crop", PHOTO, L.CenterCrop(3, 5), L.CenterCrop(6, 4)),
    fan("preprocessing/center_crop_larger", PHOTO, L.CenterCrop(8, 8), L.CenterCrop(4, 10)),
    fan(
        "preprocessing/category_encoding",
        IDS,
        *(L.CategoryEncoding(5, mode) for mode in ("multi_hot", "count")),
    ),
    chain("preprocessing/one_hot", integers(1, below=5), L.CategoryEncoding(5, "one_hot")),
    chain("preprocessing/one_hot_sequence", IDS, L.CategoryEncoding(5, "one_hot"), only=KERAS_3),
    graph("preprocessing/count_weights", [IDS, positive(4)], weighted_counts),
    fan(
        "preprocessing/discretization",
        VECTOR,
        *(L.Discretization(BOUNDARIES, output_mode=m) for m in ("int", "multi_hot", "count")),
        [L.Discretization(BOUNDARIES), L.Embedding(4, 2)],
    ),
    chain(
        "preprocessing/discretization_one_hot",
        floats(1),
        L.Discretization(BOUNDARIES, output_mode="one_hot"),
    ),
    fan(
        "preprocessing/integer_lookup",
        IDS,
        L.IntegerLookup(vocabulary=[4, 1, 2]),
        L.IntegerLookup(vocabulary=[4, 1], mask_token=0, num_oov_indices=2),
        L.IntegerLookup(vocabulary=[4, 1, 2], output_mode="multi_hot"),
        L.IntegerLookup(vocabulary=[40, 10, 20], invert=True),
    ),
    # These are the identity at inference, from here to Mosaic. The rest are not, except that
    # Keras 3's RandomCrop is, against the shape that it declares.
    chain(
        "preprocessing/augmentation",
        PHOTO,
        L.RandomFlip(),
        L.RandomRotation(0.3),
        L.RandomTranslation(0.3, 0.3),
        L.RandomZoom(0.3),
        L.RandomContrast(0.3),
        L.RandomBrightness(0.3),
        unsaveable=("h5",),
    ),
    chain(
        "preprocessing/augmentation_sizes",
        PHOTO,
        L.RandomHeight(0.3),
        L.RandomWidth(0.3),
        only=TF_KERAS,
    ),
    chain(
        "preprocessing/augmentation_keras3",
        PHOTO,
        L.AugMix(),
        L.CutMix(),
        L.MixUp(),
        L.RandAugment(),
        L.RandomColorDegeneration(0.5),
        L.RandomColorJitter(brightness_factor=0.5, hue_factor=0.5),
        L.RandomElasticTransform(),
        L.RandomErasing(),
        L.RandomGaussianBlur(),
        L.RandomGrayscale(1.0),
        L.RandomHue(0.5),
        L.RandomInvert(),
        L.RandomPerspective(),
        L.RandomPosterization(3),
        L.RandomSaturation(0.5),
        L.RandomSharpness(0.5),
        L.RandomShear(0.3, 0.3),
        L.Solarization(0.3, 0.3),
        unsaveable=("h5",),
        only=KERAS_3,
    ),
    chain("preprocessing/mosaic", PHOTO, L.Mosaic(), only=KERAS_3),
    chain("preprocessing/auto_contrast", PHOTO, L.AutoContrast(), only=KERAS_3),
    chain(
        "preprocessing/adaptive_equalization",
        PHOTO,
        L.ContrastLimitedAdaptiveHistogramEqualization(tile_grid_size=(2, 2)),
        only=KERAS_3,
    ),
    fan("preprocessing/random_crop", PHOTO, L.RandomCrop(3, 5), L.RandomCrop(8, 8)),
    chain(
        "preprocessing/pipeline",
        PHOTO,
        L.Pipeline([L.Rescaling(0.01), L.RandomFlip(), L.Equalization(), L.CenterCrop(4, 4)]),
        only=KERAS_3,
    ),
    fan(
        "preprocessing/stft",
        floats(32, 2),
        *(
            L.STFTSpectrogram(mode, 8, 4, window=None)
            for mode in ("magnitude", "psd", "real", "imag", "stft")
        ),
        L.STFTSpectrogram("log", 6, 5, 8, None, padding="same", expand_dims=True),
        only=KERAS_3,
    ),
    fan(
        "preprocessing/mel_spectrogram",
        SOUND,
        *(L.MelSpectrogram(32, 8, num_mel_bins=4, power_to_db=db) for db in (False, True)),
        only=KERAS_3,
    ),
]
