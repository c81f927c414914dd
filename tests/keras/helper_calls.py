"""Calls of Keras' helpers, for a real release and for ours. Python 3.6 must be able to run this."""

import pickle

import numpy as np

TRAINING = ["The cat sat; the Dog ran.", "A cat, a dog's BOWL\tand the mat", "the the end?"]
UNSEEN = ["The zebra sat on the mat!", "", "Dog's cat-bowl ends"]
RAGGED = [[1, 2, 3, 4], [], [5]]
SERIES = np.arange(26.0).reshape(13, 2)
PIXELS = (np.arange(5 * 7 * 3).reshape(5, 7, 3) * 37 % 211 + 20).astype("uint8")


def fitted(keras, *args, **settings):
    tokenizer = keras.preprocessing.text.Tokenizer(*args, **settings)
    tokenizer.fit_on_texts(TRAINING)
    return tokenizer


def ids(*args, **settings):
    return lambda keras: fitted(keras, *args, **settings).texts_to_sequences(UNSEEN)


def matrix(mode):
    return lambda keras: fitted(keras, 6).texts_to_matrix(UNSEEN, mode)


def fitted_twice(keras):
    tokenizer = fitted(keras, 6)
    tokenizer.fit_on_texts(UNSEEN)
    return tokenizer.texts_to_matrix(TRAINING, "tfidf")


def padded(sequences, *args, **options):
    return lambda keras: keras.preprocessing.sequence.pad_sequences(sequences, *args, **options)


def windows(*args, **options):
    def call(keras):
        np.random.seed(0)
        make = keras.preprocessing.sequence.TimeseriesGenerator
        batches = make(SERIES, SERIES[:, 0], *args, **options)
        return [list(batches[index]) for index in range(len(batches))]

    return call


def utils(keras):
    return getattr(keras.utils, "np_utils", keras.utils)


def images(keras):
    return keras.utils if hasattr(keras.utils, "load_img") else keras.preprocessing.image


def loaded(pixels=PIXELS, **options):
    def call(keras):
        from PIL import Image

        Image.fromarray(pixels).save("picture.png")
        return images(keras).img_to_array(images(keras).load_img("picture.png", **options))

    return call


def prepared(application, dtype="float32", pixels=PIXELS[None, :2, :2], **options):
    def call(keras):
        given = pixels.astype(dtype)
        return [getattr(keras.applications, application).preprocess_input(given, **options), given]

    return call


def pickled(keras, **settings):
    """A Tokenizer's pickle, and what it gives."""
    tokenizer = fitted(keras, 5, **settings)
    return pickle.dumps(tokenizer, 2), tokenizer.texts_to_sequences(UNSEEN)


CALLS = {
    "words": lambda keras: keras.preprocessing.text.text_to_word_sequence(TRAINING[1]),
    "words, split": lambda k: k.preprocessing.text.text_to_word_sequence("A,b c", ",", False, "b"),
    "md5": lambda keras: keras.preprocessing.text.hashing_trick(TRAINING[0], 50, "md5"),
    "ids": ids(),
    "ids, few": ids(4),
    "ids, nb_words": ids(nb_words=4),
    "ids, cased": ids(filters="", lower=False),
    "ids, unknown": ids(oov_token="?"),
    "ids, few and unknown": ids(4, oov_token="?"),
    "ids, unknown is a word": ids(oov_token="cat"),
    "ids, characters": ids(char_level=True),
    "ids, lists": lambda keras: fitted(keras).texts_to_sequences([["The", "cat"]]),
    "texts": lambda keras: fitted(keras, 4).sequences_to_texts([[0, 1, 5, 3]]),
    "texts, unknown": lambda k: fitted(k, 4, oov_token="?").sequences_to_texts([[0, 2, 5, 99]]),
    "fitted twice": fitted_twice,
    "padded": padded(RAGGED),
    "padded, cut": padded(RAGGED, 2),
    "padded, after": padded(RAGGED, 3, "float32", "post", "post", -1.5),
    "padded, vectors": padded([SERIES[:2] / 3, SERIES[:5]], 4),
    "padded, strings": padded([["a"], ["b", "c"]], dtype=object, value="-"),
    "windows": windows(3, batch_size=4),
    "windows, sparse": windows(4, 2, 3, 1, 11, False, True, 2),
    "windows, shuffled": windows(3, shuffle=True, batch_size=4),
    "classes": lambda keras: utils(keras).to_categorical([2, 0]),
    "classes, column": lambda keras: utils(keras).to_categorical(np.array([[2], [0]]), 4),
    "classes, scalar": lambda keras: utils(keras).to_categorical(2, 4),
    "normalize": lambda keras: utils(keras).normalize(SERIES[:3] * [[0], [1], [1]]),
    "normalize, columns": lambda keras: utils(keras).normalize(SERIES[:2], 0, 1),
    "image": loaded(),
    "image, resized": loaded(target_size=(3, 3)),
    "image, smooth": loaded(target_size=(3, 4), interpolation="bicubic"),
    "image, cropped": loaded(target_size=(3, 2), keep_aspect_ratio=True),
    "image, grey": loaded(color_mode="grayscale"),
    "image, grayscale": loaded(grayscale=True),
    "image, deep": loaded(PIXELS[..., 0].astype("uint16") * 9, color_mode="grayscale"),
    "image, rgba": loaded(color_mode="rgba"),
    "picture": lambda keras: np.asarray(images(keras).array_to_img(PIXELS[:3, :3] * np.float32(2))),
    "picture, grey": lambda k: np.asarray(images(k).array_to_img(PIXELS[..., :1], scale=False)),
    "caffe, integers": prepared("vgg16", "uint8"),
    "caffe, channels first": prepared("vgg16", pixels=PIXELS[:3, :2], data_format="channels_first"),
}
CALLS.update({"matrix, " + mode: matrix(mode) for mode in ("binary", "count", "freq", "tfidf")})
APPLICATIONS = (
    "convnext densenet efficientnet efficientnet_v2 imagenet_utils inception_resnet_v2 "
    "inception_v3 mobilenet mobilenet_v2 mobilenet_v3 nasnet regnet resnet resnet50 resnet_rs "
    "resnet_v2 vgg16 vgg19 xception"
)
CALLS.update({name: prepared(name) for name in APPLICATIONS.split()})


def plain(value):
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value
