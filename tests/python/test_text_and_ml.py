"""The operators of ai.onnx.ml and those on strings, one node or a few at a time."""

from itertools import product
from typing import Any

import numpy as np
import onnxruntime
import pumice
import pytest
from onnx import TensorProto

from .compare import assert_agree, assert_same, errors_of, open_session
from .graphs import Node, f32, i64, parse, text

random = np.random.default_rng(0)
NAN, INF = float("nan"), float("inf")
NUMBERS = ("float32", "float64", "int64", "int32")
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
# ONNX Runtime ignores a softmax where it makes two scores out of one.
OF_ONE_SCORE = TRANSFORMS[:2]
ROWS = f32([[1, -2, 3], [0, 0, 0], [-1.5, 0.25, 2], [2, 1, -1], [0.5, 2, -3], [-3, -1, -2]])
WORDS = text([["a", "", "naïve"], ["東京", "a", "a word that is longer than a pointer or two"]])


def weights(count: int) -> list[float]:
    """Draw numbers between -1 and 1."""
    return [float(value) for value in random.uniform(-1, 1, count).astype(np.float32)]


def preprocessing() -> dict[str, Node]:
    """List the operators that prepare numbers."""
    gaps = f32([[NAN, 1, -1], [2, NAN, NAN]])
    fill: dict[str, Any] = {"replaced_value_float": NAN}
    nodes = {
        "extract_from_vector": Node("ArrayFeatureExtractor", ROWS[0], i64([2, 0])),
        "extract_by_matrix": Node("ArrayFeatureExtractor", ROWS, i64([[2, 0], [1, 1]])),
        "extract_by_scalar": Node("ArrayFeatureExtractor", ROWS, i64(1)),
        "extract_from_rank_3": Node("ArrayFeatureExtractor", ROWS.reshape(2, 3, 3), i64([1])),
        "extract_strings": Node("ArrayFeatureExtractor", WORDS, i64([2, 2, 0])),
        "binarize_default": Node("Binarizer", ROWS),
        "binarize_at_threshold": Node("Binarizer", ROWS.reshape(2, 3, 3), threshold=1.0),
        "impute_one_value": Node("Imputer", gaps, imputed_value_floats=[9.0], **fill),
        "impute_by_column": Node("Imputer", gaps, imputed_value_floats=[7.0, 8.0, 9.0], **fill),
        "impute_vector": Node("Imputer", gaps[1], imputed_value_floats=[7.0, 8.0, 9.0], **fill),
        "impute_number": Node(
            "Imputer", gaps, imputed_value_floats=[9.0], replaced_value_float=-1.0
        ),
        "impute_integers": Node(
            "Imputer", i64(ROWS), imputed_value_int64s=[7, 8, 2**40], replaced_value_int64=-1
        ),
        "normalize_vector": Node("Normalizer", ROWS[0], norm="L2"),
        "scale_by_one_value": Node("Scaler", ROWS, offset=[1.5], scale=[-2.0]),
        "scale_vector": Node("Scaler", ROWS[0], offset=weights(3), scale=weights(3)),
        "join_pads_and_cuts": Node("FeatureVectorizer", ROWS, ROWS, inputdimensions=[4, 2]),
        "join_vectors": Node("FeatureVectorizer", ROWS[0], ROWS[2], inputdimensions=[3, 3]),
        "join_rank_3": Node("FeatureVectorizer", ROWS.reshape(2, 3, 3), inputdimensions=[9]),
    }
    for kind in NUMBERS:
        rows = ROWS.astype(kind)
        nodes |= {
            f"extract_{kind}": Node("ArrayFeatureExtractor", rows, i64([2, 0])),
            f"scale_{kind}": Node("Scaler", rows, offset=weights(3), scale=weights(3)),
            f"join_{kind}": Node("FeatureVectorizer", rows, rows[:, :1], inputdimensions=[3, 1]),
        }
        for norm in ("MAX", "L1", "L2"):
            nodes[f"normalize_{norm}_{kind}"] = Node("Normalizer", rows, norm=norm)
    return nodes


def encoders() -> dict[str, Node]:
    """List the operators that look keys up, and those on maps."""
    numbers, known = i64([[0, 2, 5], [-1, 1, 2**40]]), ["東京", "a", ""]
    pairs: dict[str, Any] = {"cats_strings": known, "cats_int64s": [5, 2**40, 0]}
    scores, sparse = ROWS[:2], {4: 1.5, 0: -2.75, 2: 3.0}
    nodes = {
        "map_strings": Node("CategoryMapper", WORDS, **pairs),
        "map_strings_default": Node("CategoryMapper", WORDS, default_int64=77, **pairs),
        "map_integers": Node("CategoryMapper", numbers, **pairs),
        "map_integers_default": Node("CategoryMapper", numbers, default_string="?", **pairs),
        "encode_1_strings": Node("LabelEncoder-1", WORDS, classes_strings=known, default_int64=9),
        "encode_1_integers": Node(
            "LabelEncoder-1", numbers, classes_strings=known, default_string="?"
        ),
        "encode_scalar": Node(
            "LabelEncoder-2", text("a"), keys_strings=known, values_int64s=[4, 5, 6]
        ),
        "encode_nothing": Node(
            "LabelEncoder-4", text([]), keys_strings=known, values_strings=known
        ),
        "encode_nan": Node("LabelEncoder-4", f32([NAN, 1]), keys_floats=[NAN], values_int64s=[4]),
        "encode_minus_zero": Node(
            "LabelEncoder-4", f32([0.0, -0.0]), keys_floats=[0.0], values_int64s=[4]
        ),
        "one_hot_strings": Node("OneHotEncoder", WORDS, cats_strings=known),
        "one_hot_all_known": Node("OneHotEncoder", text(known), cats_strings=known, zeros=0),
        "zip_strings": Node("ZipMap", scores, classlabels_strings=known),
        "zip_integers": Node("ZipMap", scores, classlabels_int64s=[9, -1, 2**40]),
        "zip_vector": Node("ZipMap", scores[0], classlabels_int64s=[2, 1, 0]),
        "zip_no_rows": Node("ZipMap", scores[:0], classlabels_strings=known),
        "vectorize_string_float": Node(
            "DictVectorizer", {"a": 1.5, "other": 2.0, "": -1.0}, string_vocabulary=known
        ),
        "vectorize_integer_float": Node("DictVectorizer", sparse, int64_vocabulary=[2, 7, 4]),
    }
    for kind in NUMBERS[:3]:
        nodes[f"one_hot_{kind}"] = Node("OneHotEncoder", ROWS.astype(kind), cats_int64s=[2, -1, 0])
    for to in ("FLOAT", "INT64", "STRING"):
        nodes[f"cast_map_to_{to}"] = Node("CastMap", sparse, cast_to=f"TO_{to}")
    for to in ("FLOAT", "INT64"):
        node = Node("CastMap", sparse, cast_to=f"TO_{to}", map_form="SPARSE", max_map=6)
        nodes[f"cast_sparse_map_to_{to}"] = node

    # For each type: an input, three keys or values, and a default.
    lists: dict[str, tuple[Any, list[Any], Any]] = {
        "string": (WORDS, known, "?"),
        "int64": (numbers, [5, 2**40, 0], 77),
        "float": (f32([0.5, NAN, 1, -INF]), [1.0, -INF, 0.25], 7.5),
    }
    for version, key, value in product((2, 4), lists, lists):
        name, operator = f"encode_{version}_{key}_to_{value}", f"LabelEncoder-{version}"
        table: dict[str, Any] = {f"keys_{key}s": lists[key][1], f"values_{value}s": lists[value][1]}
        nodes[name] = Node(operator, lists[key][0], **table)
        table[f"default_{value}"] = lists[value][2]
        nodes[f"{name}_default"] = Node(operator, lists[key][0], **table)

    tensors = {"string": text(["a", "", "é", "z"]), "int64": i64([3, -1, 2**40, 8])}
    tensors |= {
        "double": np.array([0.1, NAN, 0.1 + 1e-12, 2]),
        "int16": np.array([1, 2, 3, 4], "i2"),
    }
    for key, value in [*product(list(tensors)[:3], repeat=2), ("string", "int16")]:
        nodes[f"encode_tensors_{key}_to_{value}"] = Node(
            "LabelEncoder-4",
            tensors[key][::-1],
            keys_tensor=tensors[key][:3],
            values_tensor=tensors[value][:3],
            default_tensor=tensors[value][3:],
        )
    return nodes


LABELS: dict[str, list[Any]] = {"ints": [7, -3, 20], "strings": ["no", "yes", "öh"]}


def linear_models() -> dict[str, Node]:
    """List linear classifiers and regressors."""

    def classifier(rows: Any, scores: int, labels: str, **more: Any) -> Node:
        more[f"classlabels_{labels}"] = LABELS[labels][: max(scores, 2)]
        more |= {"coefficients": weights(3 * scores), "intercepts": weights(scores)}
        return Node("LinearClassifier", rows, outputs=2, **more)

    def regressor(rows: Any, targets: int, **more: Any) -> Node:
        more.setdefault("intercepts", weights(targets))
        return Node(
            "LinearRegressor", rows, coefficients=weights(3 * targets), targets=targets, **more
        )

    nodes = {
        "linear_classifier_vector": classifier(ROWS[0], 3, "ints"),
        "linear_classifier_multinomial": classifier(ROWS, 3, "ints", multi_class=1),
        "linear_regressor_vector": regressor(ROWS[0], 2),
        "linear_regressor_no_intercepts": regressor(ROWS, 2, intercepts=[]),
        "linear_regressor_keeps_zeros": regressor(
            ROWS, 3, intercepts=[0.0, 1.0, 2.0], post_transform="SOFTMAX_ZERO"
        ),
    }
    nodes |= {
        f"linear_classifier_{kind}": classifier(ROWS.astype(kind), 3, "ints") for kind in NUMBERS
    }
    nodes["linear_regressor_1"] = regressor(ROWS, 1)
    for transform, labels in product(OF_ONE_SCORE, LABELS):
        node = classifier(ROWS, 1, labels, post_transform=transform)
        nodes[f"linear_classifier_1_{transform}_{labels}"] = node
    for count, transform in product((2, 3), TRANSFORMS):
        name = f"{count}_{transform}"
        nodes[f"linear_regressor_{name}"] = regressor(ROWS, count, post_transform=transform)
        for labels in LABELS:
            node = classifier(ROWS, count, labels, post_transform=transform)
            nodes[f"linear_classifier_{name}_{labels}"] = node
    return nodes


def support_vector_machines() -> dict[str, Node]:
    """List SVMs, with support vectors and without."""

    def classifier(rows: Any, classes: int, labels: str = "ints", **more: Any) -> Node:
        counts, pairs = [2, 3, 1][:classes], classes * (classes - 1) // 2
        usual: dict[str, Any] = {
            f"classlabels_{labels}": LABELS[labels][:classes],
            "kernel_type": "RBF",
            "kernel_params": [0.25, 0.5, 3.0],
            "vectors_per_class": counts,
            "support_vectors": weights(3 * sum(counts)),
            "coefficients": weights((classes - 1) * sum(counts)),
            "rho": [value / 8 for value in weights(pairs)],
        }
        return Node("SVMClassifier", rows, outputs=2, **usual | more)

    def regressor(rows: Any, **more: Any) -> Node:
        usual: dict[str, Any] = {"n_supports": 4, "support_vectors": weights(12)}
        usual["coefficients"] = weights(4)
        usual |= {"kernel_type": "RBF", "kernel_params": [0.25, 0.5, 3.0], "rho": [0.125]}
        return Node("SVMRegressor", rows, **usual | more)

    linear: dict[str, Any] = {"kernel_type": "LINEAR", "support_vectors": []}
    nodes = {
        "svm_classifier_vector": classifier(ROWS[0], 3),
        "svm_regressor_vector": regressor(ROWS[0]),
        "svm_regressor_no_vectors": regressor(
            ROWS, n_supports=0, coefficients=weights(3), **linear
        ),
        "svm_one_class": regressor(ROWS, one_class=1, kernel_type="LINEAR"),
    }
    nodes |= {f"svm_classifier_{kind}": classifier(ROWS.astype(kind), 3) for kind in NUMBERS}
    for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        nodes[f"svm_regressor_{kernel}"] = regressor(ROWS, kernel_type=kernel)
        nodes[f"svm_classifier_{kernel}"] = classifier(ROWS, 3, "strings", kernel_type=kernel)
    for classes, pairs in ((2, 1), (3, 3)):
        name = f"svm_classifier_{classes}"
        platt: dict[str, Any] = {"prob_a": [-1.5, -2.0, -0.75][:pairs], "prob_b": weights(pairs)}
        nodes[f"{name}_probabilities"] = classifier(ROWS, classes, **platt)
        nodes[f"{name}_no_vectors"] = classifier(
            ROWS[2:], classes, vectors_per_class=[], coefficients=weights(3 * classes), **linear
        )
        for transform, labels in product(OF_ONE_SCORE if pairs == 1 else TRANSFORMS, LABELS):
            node = classifier(ROWS, classes, labels, post_transform=transform)
            nodes[f"{name}_{transform}_{labels}"] = node
    return nodes


MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
# Each feature is below, at and above its threshold, or missing.
POINTS = f32(list(product((0, 1, 2, NAN), (-2, -1, 0, NAN))))
WHOLE_POINTS = POINTS[~np.isnan(POINTS).any(axis=1)]
LEAVES = [(0, 2), (0, 3), (0, 4), (1, 1), (1, 2)]


def branches(mode: str = "LEQ") -> dict[str, Any]:
    """Give two trees, of five nodes and of three, whose leaves are `LEAVES`."""
    branch, leaf = f"BRANCH_{mode}", "LEAF"
    return {
        "nodes_treeids": [0, 0, 0, 0, 0, 1, 1, 1],
        "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
        "nodes_featureids": [0, 1, 0, 0, 0, 1, 0, 0],
        "nodes_modes": [branch, branch, leaf, leaf, leaf, branch, leaf, leaf],
        "nodes_values": [1.0, -1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 3, 0, 0, 0, 1, 0, 0],
        "nodes_falsenodeids": [2, 4, 0, 0, 0, 2, 0, 0],
    }


def votes(prefix: str, ids: list[int], values: list[float]) -> dict[str, Any]:
    """Give each leaf a weight for each of `ids`."""
    entries = list(product(LEAVES, ids))
    return {
        f"{prefix}_treeids": [leaf[0] for leaf, _ in entries],
        f"{prefix}_nodeids": [leaf[1] for leaf, _ in entries],
        f"{prefix}_ids": [at for _, at in entries],
        f"{prefix}_weights": values,
    }


def tree_regressor(rows: Any = POINTS, targets: int = 1, version: int = 3, **more: Any) -> Node:
    """Make a regressor of `branches`."""
    usual = branches() | votes("target", list(range(targets)), weights(5 * targets))
    return Node(f"TreeEnsembleRegressor-{version}", rows, n_targets=targets, **usual | more)


def tree_classifier(rows: Any = POINTS, version: int = 3, **more: Any) -> Node:
    """Make a classifier of `branches`, of three classes unless told otherwise."""
    usual = branches() | votes("class", [0, 1, 2], weights(15))
    if "classlabels_strings" not in more:
        usual["classlabels_int64s"] = LABELS["ints"]
    return Node(f"TreeEnsembleClassifier-{version}", rows, outputs=2, **usual | more)


SHARES = [0.05, 0.3, 0.45, 0.1, 0.35]
MARGINS = [-0.75, 0.3, 1.25, 0.125, -0.5]


def trees() -> dict[str, Node]:
    """List the tree ensembles of opsets 1 and 3."""
    mixed = ["BRANCH_GT", "BRANCH_EQ", "LEAF", "LEAF", "LEAF", "BRANCH_LT", "LEAF", "LEAF"]
    in_f64: dict[str, Any] = {
        "nodes_values": [],
        "nodes_values_as_tensor": np.array([1 - 1e-12, -1 + 1e-12, 0, 0, 0, 0, 0, 0]),
        "base_values_as_tensor": np.array([0.25, 0.5, -1]),
    }
    lone: dict[str, Any] = {key: [0] for key in branches() | votes("target", [], [])}
    lone |= {"nodes_modes": ["LEAF"], "nodes_values": [0.0], "target_weights": [1.5]}
    scattered: dict[str, Any] = votes("target", [0], MARGINS) | {"target_ids": [0, 2, 0, 2, 1]}
    nodes = {
        "tree_regressor_1": tree_regressor(version=1),
        "tree_regressor_infinities": tree_regressor(f32([[INF, -INF], [-INF, INF]])),
        "tree_regressor_spare_columns": tree_regressor(ROWS),
        "tree_regressor_mixed_modes": tree_regressor(nodes_modes=mixed),
        "tree_regressor_hit_rates": tree_regressor(nodes_hitrates=[1.0] * 8),
        "tree_regressor_tensors": tree_regressor(
            np.float64(POINTS),
            3,
            target_weights=[],
            target_weights_as_tensor=random.random(15),
            **in_f64,
        ),
        "tree_regressor_lone_leaf": tree_regressor(**lone),
        "tree_classifier_1": tree_classifier(version=1),
        "tree_classifier_tie": tree_classifier(class_weights=[0.0, 0.5, 0.5] * 5),
        "tree_classifier_tensors": tree_classifier(
            np.float64(POINTS),
            class_weights=[],
            class_weights_as_tensor=random.random(15),
            **in_f64,
        ),
    }
    nodes |= {
        f"tree_classifier_{kind}": tree_classifier(WHOLE_POINTS.astype(kind)) for kind in NUMBERS
    }
    for mode in MODES:
        tracks = [1, 0, 0, 0, 0, 1, 0, 0]
        nodes[f"tree_{mode}"] = tree_regressor(**branches(mode))
        nodes[f"tree_{mode}_missing"] = tree_regressor(
            nodes_missing_value_tracks_true=tracks, **branches(mode)
        )
    for function in ("SUM", "AVERAGE", "MIN", "MAX"):
        name = f"tree_regressor_{function}"
        nodes[name] = tree_regressor(aggregate_function=function, base_values=[0.5])
        nodes[f"{name}_3"] = tree_regressor(
            targets=3, aggregate_function=function, base_values=weights(3)
        )
        nodes[f"{name}_some_targets"] = tree_regressor(
            targets=3, aggregate_function=function, **scattered
        )
    nodes["tree_regressor_PROBIT"] = tree_regressor(target_weights=SHARES, post_transform="PROBIT")

    for transform in TRANSFORMS:
        after: dict[str, Any] = {"post_transform": transform}
        some: dict[str, Any] = votes("class", [0], SHARES) | {"class_ids": [0, 2, 0, 2, 1]}
        nodes |= {
            f"tree_regressor_{transform}": tree_regressor(targets=3, **after),
            f"tree_classifier_{transform}": tree_classifier(base_values=weights(3), **after),
            f"tree_classifier_{transform}_some_classes": tree_classifier(**some | after),
            f"tree_classifier_{transform}_strings": tree_classifier(
                classlabels_strings=LABELS["strings"], **after
            ),
        }
    return nodes


def binary_trees() -> dict[str, Node]:
    """List classifiers of two classes, where most converters give weights for only one."""
    scores = {
        "shares": votes("class", [0], SHARES),
        "margins": votes("class", [0], MARGINS),
    }
    labels: dict[str, Any] = {
        "bits": {"classlabels_int64s": [0, 1]},
        "strings": {"classlabels_strings": ["no", "yes"]},
        "ints": {"classlabels_int64s": [7, -3]},
    }
    bases = {"no_base": [], "base": [0.125]}
    nodes = {
        f"binary_{score}_{label}_{base}_{transform}": tree_classifier(
            base_values=bases[base], post_transform=transform, **scores[score] | labels[label]
        )
        for score, label, base, transform in product(scores, labels, bases, OF_ONE_SCORE)
    }
    # With weights for both, ONNX Runtime goes by the second score's sign, and gives 0 or 1.
    opposed = votes("class", [0, 1], [sign * margin for margin in MARGINS for sign in (-1, 1)])
    for label, transform in product(("bits", "strings"), TRANSFORMS):
        node = tree_classifier(post_transform=transform, **opposed | labels[label])
        nodes[f"binary_opposed_{label}_{transform}"] = node
    return nodes


def tree_ensemble(rows: Any = POINTS, modes: tuple[int, ...] = (0, 0, 0), **more: Any) -> Node:
    """Make the trees of `branches` in the form of opset 5."""
    usual: dict[str, Any] = {
        "n_targets": 2,
        "tree_roots": [0, 2],
        "nodes_modes": np.array(modes, np.uint8),
        "nodes_featureids": [0, 1, 1],
        "nodes_splits": np.array([1, -1, 0], rows.dtype),
        "nodes_truenodeids": [1, 1, 3],
        "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [0, 2, 4],
        "nodes_falseleafs": [1, 1, 1],
        "leaf_targetids": [0, 1, 0, 0, 1],
        "leaf_weights": np.array(MARGINS, rows.dtype),
    }
    return Node("TreeEnsemble-5", rows, **usual | more)


def tree_ensembles() -> dict[str, Node]:
    """List the tree ensembles of opset 5."""
    member, tracks = 6, [1, 0, 1]
    one_target: dict[str, Any] = {"n_targets": 1, "leaf_targetids": [0] * 5}
    sets = f32([0, 2, NAN, -2, 0, 1000, NAN])
    nodes = {
        "ensemble_f64": tree_ensemble(np.float64(POINTS) + 1e-12),
        "ensemble_no_rows": tree_ensemble(POINTS[:0]),
        "ensemble_members": tree_ensemble(modes=(member, 1, member), membership_values=sets),
        "ensemble_members_missing": tree_ensemble(
            modes=(member, 1, member),
            membership_values=sets,
            nodes_missing_value_tracks_true=tracks,
        ),
        "ensemble_SOFTMAX_ZERO": tree_ensemble(post_transform=3),
        "ensemble_PROBIT": tree_ensemble(post_transform=4, leaf_weights=f32(SHARES), **one_target),
    }
    for at, mode in enumerate(MODES):
        nodes[f"ensemble_{mode}"] = tree_ensemble(modes=(at,) * 3)
        nodes[f"ensemble_{mode}_missing"] = tree_ensemble(
            modes=(at,) * 3, nodes_missing_value_tracks_true=tracks
        )
    for at, function in enumerate(("AVERAGE", "SUM", "MIN", "MAX")):
        nodes[f"ensemble_{function}"] = tree_ensemble(aggregate_function=at)
        nodes[f"ensemble_{function}_1"] = tree_ensemble(aggregate_function=at, **one_target)
    return nodes


def string_operators() -> dict[str, Node]:
    """List ONNX's operators on text."""
    lines = text([["a,b,,c", ",é,", ""], ["  two  words ", "none", "a, b, c"]])
    days = text(["Monday", "the", "THE", "Été", "ÉTÉ", "Привет", "", "x1"])
    nodes = {
        "concat": Node("StringConcat", WORDS, WORDS[::-1]),
        "concat_broadcasts": Node("StringConcat", WORDS[:, :1], WORDS[0]),
        "concat_scalars": Node("StringConcat", text("é"), text("")),
        "concat_nothing": Node("StringConcat", WORDS[:0], text("a")),
        "equal": Node("Equal", WORDS, WORDS[::-1]),
        "equal_broadcasts": Node("Equal", WORDS, text("a")),
        "equal_compares_bytes": Node("Equal", text(["é", "a", "a\0"]), text(["e\u0301", "A", "a"])),
        "split_scalar": Node("StringSplit", text("a b"), outputs=2),
        "split_nothing": Node("StringSplit", text([]), outputs=2),
        "split_only_empty": Node("StringSplit", text(["", ""]), outputs=2),
        "constant_tensor": Node("Constant", value=WORDS),
        "constant_string": Node("Constant", value_string="naïve"),
        "constant_strings": Node("Constant", value_strings=["a", "", "東京"]),
        "normalize_drops_all": Node(
            "StringNormalizer", days[1:2], stopwords=["the"], is_case_sensitive=1
        ),
        "normalize_letter_by_letter": Node(
            "StringNormalizer", text(["straße", "ǆ"]), case_change_action="UPPER", locale="C.UTF-8"
        ),
        "normalize_final_sigma": Node(
            "StringNormalizer", text(["ΟΔΟΣ", "İ"]), case_change_action="LOWER", locale="C.UTF-8"
        ),
    }
    for (name, delimiter), most in product(
        {"spaces": [], "empty": "", "comma": ",", "long": ", ", "accent": "é"}.items(),
        ([], 0, 1, 2),
    ):
        node = Node("StringSplit", lines, outputs=2, delimiter=delimiter, maxsplit=most)
        nodes[f"split_{name}" + ("" if most == [] else f"_at_most_{most}")] = node
    for action, is_sensitive, stop in product(("NONE", "LOWER", "UPPER"), (0, 1), (0, 2)):
        nodes[f"normalize_{action}_sensitive_{is_sensitive}_stop_words_{stop}"] = Node(
            "StringNormalizer",
            days,
            case_change_action=action,
            is_case_sensitive=is_sensitive,
            stopwords=["the", "Été"][:stop],
            locale="C.UTF-8",
        )

    samples = text(
        [
            "",
            "a",
            "ab",
            "AB",
            "aab",
            "é",
            "東京",
            "12",
            "١٢",
            "a b",
            "a\u00a0b",
            "a\nb",
            "a\n",
            "a.b",
        ]
    )
    patterns = {
        "empty": "",
        "whole": "a",
        "alternatives": "a|ab",
        "repeats": "a{1,2}b?",
        "lazy": "a+?b*?",
        "dot": ".",
        "dot_and_newline": "a.b",
        "dot_all": "(?s)a.b",
        "any_case": "(?i)ab|É",
        "digits_are_ascii": r"\d+",
        "words_are_ascii": r"\w+",
        "spaces_are_ascii": r"a\sb",
        "negated": r"[^a-z\d]+",
        "not_word": r"\W+",
        "letters": r"\p{L}+",
        "posix": "[[:upper:][:digit:]]+",
        "anchors": "^a$",
        "boundary": r"\ba\b.*",
        "groups": "(?P<first>a)(?:a|b)*",
        "escapes": r"a\.b|\x{e9}",
    }
    nodes |= {
        f"match_{name}": Node("RegexFullMatch", samples, pattern=pattern)
        for name, pattern in patterns.items()
    }
    nodes["match_without_backtracking"] = Node(
        "RegexFullMatch", text(["a" * 200]), pattern="(a*)*b"
    )
    return nodes


def casts() -> dict[str, Node]:
    """List casts to and from strings."""
    reals = [0, -0.0, 1, -2.5, 0.1, 1 / 3, 100000, 123456789, 1e-5, 1e20, NAN, INF, -INF]
    spelt = text(
        ["0", "-0", "+1.5", ".5", "1e-3", "1E3", " 2", "INF", "+inf", "-Inf", "NaN", "nan"]
    )
    nodes = {
        "cast_string_to_string": Node("Cast", WORDS, to=TensorProto.STRING),
        "cast_from_bool": Node("Cast", np.array([True, False]), to=TensorProto.STRING),
        "cast_from_float16": Node(
            "Cast", np.array([0.1, -2, 65504, NAN], "f2"), to=TensorProto.STRING
        ),
        "cast_to_bool": Node("Cast", text(["0", "1", "2"]), to=TensorProto.BOOL),
        "cast_fraction_to_integer": Node(
            "Cast", text(["100.5", "-2.7", "+3"]), to=TensorProto.INT64
        ),
        "cast_like_string": Node("CastLike", i64([1, -2]), WORDS),
        "cast_like_number": Node("CastLike", text(["1.5"]), ROWS),
    }
    for kind in ("float32", "float64"):
        nodes[f"cast_from_{kind}"] = Node("Cast", np.array(reals, kind), to=TensorProto.STRING)
    for name in ("FLOAT16", "FLOAT", "DOUBLE"):
        nodes[f"cast_to_{name}"] = Node("Cast", spelt, to=getattr(TensorProto, name))
    for sign, bits in product(("int", "uint"), (8, 16, 32, 64)):
        kind = f"{sign}{bits}"
        ends = np.array([np.iinfo(kind).min, 7, np.iinfo(kind).max], kind)
        nodes[f"cast_from_{kind}"] = Node("Cast", ends, to=TensorProto.STRING)
        nodes[f"cast_to_{kind}"] = Node(
            "Cast", text(ends.astype(str)), to=getattr(TensorProto, kind.upper())
        )
    return nodes


def n_grams() -> dict[str, Node]:
    """List uses of TfIdfVectorizer."""
    tokens = i64([[1, 1, 2, 3, 1, 2, 3, 9], [3, 9, 1, 9, 2, 9, 3, 2]])
    # Three single tokens, three pairs and a triple.
    pool = [1, 2, 3, 1, 2, 2, 3, 1, 1, 1, 2, 3]
    names = text(["", "a", "é", "東京", *"uvwxyz"])

    def node(rows: Any = tokens, **more: Any) -> Node:
        usual: dict[str, Any] = {"mode": "TF", "ngram_counts": [0, 3, 9], "pool_int64s": pool}
        usual |= {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 0}
        usual["ngram_indexes"] = list(range(7))
        return Node("TfIdfVectorizer", rows, **usual | more)

    nodes = {
        "grams_of_vector": node(tokens[0]),
        "grams_of_i32": node(tokens.astype(np.int32)),
        "grams_of_strings": node(names[tokens], pool_int64s=[], pool_strings=list(names[pool])),
        "grams_of_short_rows": node(tokens[:, :1]),
        "grams_of_empty_rows": node(tokens[:, :0]),
        "grams_of_empty_vector": node(tokens[0, :0]),
        "grams_out_of_order": node(ngram_indexes=[8, 0, 3, 1, 5, 2, 6]),
        "grams_without_singles": node(
            pool_int64s=pool[3:], ngram_counts=[0, 0, 6], ngram_indexes=[0, 1, 2, 3]
        ),
    }
    for (least, most), skip in product(((1, 1), (1, 2), (2, 2), (2, 3), (3, 3)), (0, 1, 3)):
        nodes[f"grams_{least}_to_{most}_skip_{skip}"] = node(
            min_gram_length=least, max_gram_length=most, max_skip_count=skip
        )
    for mode in ("TF", "IDF", "TFIDF"):
        nodes[f"grams_{mode}"] = node(mode=mode)
        nodes[f"grams_{mode}_weighted"] = node(mode=mode, weights=weights(7))
    return nodes


def tokenizer(rows: Any, **more: Any) -> Node:
    """Make a Tokenizer that pads with `#`."""
    usual: dict[str, Any] = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    return Node("Tokenizer", rows, **usual | more)


def microsoft() -> dict[str, Node]:
    """List the operators of com.microsoft that skl2onnx writes."""
    lines = text(["ab, cd;e  fgh", "", "été 東京 x", " ;"])
    ways: dict[str, dict[str, Any]] = {
        "words": {"tokenexp": "[a-z]+"},
        "letters": {"tokenexp": r"\p{L}+"},
        "word_class": {"tokenexp": r"\w+"},
        "bounded": {"tokenexp": r"\b\w\w+\b"},
        "dot": {"tokenexp": "."},
        "longest": {"tokenexp": "a|ab|f|fgh"},
        "characters": {"separators": [""]},
        "spaces": {"separators": [" "]},
        "separators": {"separators": [";", ",? +"]},
    }
    nodes = {
        "tokenize_matrix": tokenizer(lines.reshape(2, 2), separators=[" "]),
        "tokenize_no_tokens": tokenizer(text(["", " "]), separators=[" "]),
        "tokenize_no_tokens_marked": tokenizer(text(["", " "]), separators=[" "], mark=1),
        "tokenize_long_matches": tokenizer(lines, tokenexp=r"\p{L}+", mincharnum=3),
        "tokenize_long_pieces": tokenizer(lines, separators=[" ", ";"], mincharnum=3),
    }
    for (name, way), mark in product(ways.items(), (0, 1)):
        nodes[f"tokenize_{name}_mark_{mark}"] = tokenizer(lines, mark=mark, **way)

    keys = {kind: ROWS.astype(kind) for kind in NUMBERS}
    keys |= {kind: np.abs(ROWS).astype(kind) for kind in ("uint32", "uint64")}
    keys["strings"] = text(["", "a", "ab", "abc", "abcd", "abcde", "東京 and more"])
    for kind, values in keys.items():
        nodes[f"hash_{kind}"] = Node("MurmurHash3", values)
        nodes[f"hash_{kind}_signed"] = Node("MurmurHash3", values, positive=0, seed=42)
    for kind, metric in product(NUMBERS[:2], ("euclidean", "sqeuclidean")):
        others = random.normal(size=(4, 3)).astype(kind)
        nodes[f"distance_{metric}_{kind}"] = Node("CDist", ROWS.astype(kind), others, metric=metric)
    return nodes


def moves() -> dict[str, Node]:
    """List the operators that only move elements, on strings."""
    mask, picks = np.array([True, False, True]), i64([[2, 0], [-1, 1]])
    update = text([["p", "q"], ["r", "ß"]])
    nodes = [
        Node("Identity", WORDS),
        Node("Shape", WORDS),
        Node("Size", WORDS),
        Node("Reshape", WORDS, i64([3, -1])),
        Node("Flatten", WORDS, axis=0),
        Node("Squeeze", WORDS[:1], i64([0])),
        Node("Unsqueeze", WORDS, i64([1])),
        Node("Transpose", WORDS),
        Node("Concat", WORDS, update, WORDS[:, :0], axis=1),
        Node("Split", WORDS, i64([1, 2]), outputs=2, axis=1),
        Node("Slice", WORDS, i64([-1]), i64([-9]), i64([1]), i64([-2])),
        Node("Expand", WORDS[:, None], i64([2, 2, 3])),
        Node("Tile", WORDS, i64([2, 2])),
        Node("Gather", WORDS, picks, axis=1),
        Node("GatherElements", WORDS, picks, axis=1),
        Node("GatherND", WORDS, i64([[1, 2], [0, 1]])),
        Node("ScatterElements", WORDS, picks, update, axis=1),
        Node("ScatterND", WORDS, i64([[1, 2], [0, 1]]), update[1]),
        Node("Where", mask, WORDS, text("other")),
        Node("Compress", WORDS, mask, axis=1),
        Node("ReverseSequence", WORDS, i64([2, 3]), batch_axis=0, time_axis=1),
        Node("OneHot", i64([0, 2]), i64(3), text(["off", "on"])),
        Node("SequenceConstruct", WORDS, update),
        Node("SplitToSequence", WORDS, axis=1, keepdims=0),
        Node("Optional", WORDS),
    ]
    return {f"strings_through_{node.proto.op_type}": node for node in nodes} | {
        "strings_reshaped_to_nothing": Node("Reshape", WORDS[:0], i64([3, 0]), allowzero=1),
    }


NODES = {
    name: node
    for group in (
        *(preprocessing, encoders, linear_models, support_vector_machines, trees, binary_trees),
        *(tree_ensembles, string_operators, casts, n_grams, microsoft, moves),
    )
    for name, node in group().items()
}
# ONNX Runtime gives some rows of these a label that is not the class with the highest score.
MISLABELLED = [name for name in NODES if name.startswith("binary_shares") and "LOGISTIC" in name]
MISLABELLED.append("svm_classifier_2_no_vectors")


@pytest.mark.parametrize("name", MISLABELLED)
def test_a_label_is_the_class_with_the_highest_score(name: str) -> None:
    node = NODES[name]
    (_, scores), (labels, found) = (
        open_session(ort, node.model()).run(None, node.feed) for ort in (onnxruntime, pumice)
    )
    assert_same(found, scores)
    (listed,) = (it for it in node.proto.attribute if it.name.startswith("classlabels"))
    classes = [*listed.ints, *map(bytes.decode, listed.strings)]
    assert labels.tolist() == [classes[best] for best in scores.argmax(axis=1)]


@pytest.mark.parametrize("name", [name for name in NODES if name not in MISLABELLED])
def test_a_node_agrees_with_fixed_and_with_dynamic_shapes(name: str) -> None:
    node = NODES[name]
    # ONNX Runtime's inverse of erf is good to three digits.
    tolerance = 1e-3 if "PROBIT" in name else None
    for is_dynamic in (False, True):
        assert_agree(node.model(is_dynamic=is_dynamic), node.feed, tolerance=tolerance)


@pytest.mark.parametrize(("code", "transform"), [(1, "SOFTMAX"), (2, "LOGISTIC")])
def test_a_tree_ensemble_numbers_its_transforms_as_onnx_does(code: int, transform: str) -> None:
    # ONNX Runtime swaps these two, so the reference is the same trees in the older form.
    leaves: dict[str, Any] = votes("target", [0], MARGINS) | {"target_ids": [0, 1, 0, 0, 1]}
    older = tree_regressor(targets=2, post_transform=transform, **leaves)
    expected = open_session(onnxruntime, older.model()).run(None, older.feed)
    node = tree_ensemble(post_transform=code)
    assert_same(open_session(pumice, node.model()).run(None, node.feed), expected)


STOP: dict[str, Any] = {"stopwords": ["the"], "is_case_sensitive": 1}
# ONNX Runtime is wrong on these, or refuses them: always, for dynamic shapes, or for want of the
# locale en_US.UTF-8.
SPECIFIED = {
    "encode_2_nan": (
        Node("LabelEncoder-2", f32([NAN, 1]), keys_floats=[NAN], values_int64s=[4]),
        i64([4, -1]),
    ),
    "vectorize_integers": (
        Node("DictVectorizer", {"a": 2**40 + 1}, string_vocabulary=["b", "a"]),
        i64([[0, 2**40 + 1]]),
    ),
    "vectorize_strings": (
        Node("DictVectorizer", {7: "é"}, int64_vocabulary=[2, 7]),
        text([["", "é"]]),
    ),
    "cast_map_of_strings": (Node("CastMap", {3: "12", 1: "-7.5"}), f32([[-7.5, 12]])),
    "tokenize_nothing": (tokenizer(text([]), separators=[" "]), text([]).reshape(0, 0)),
    "extract_no_features": (Node("ArrayFeatureExtractor", ROWS, i64([])), ROWS[:, :0]),
    "normalize_row": (Node("StringNormalizer", text([["the", "é"]]), **STOP), text([["é"]])),
    "normalize_row_to_nothing": (Node("StringNormalizer", text([["the"]]), **STOP), text([[""]])),
    "normalize_in_the_default_locale": (
        Node(
            "StringNormalizer", text(["ÉTÉ", "The"]), case_change_action="LOWER", stopwords=["THE"]
        ),
        text(["été"]),
    ),
}


@pytest.mark.parametrize("name", SPECIFIED)
def test_a_node_gives_what_onnx_specifies(name: str) -> None:
    node, expected = SPECIFIED[name]
    assert_same(open_session(pumice, node.model()).run(None, node.feed), [expected])


ONE_SUPPORT: dict[str, Any] = {"kernel_type": "RBF", "kernel_params": [1.0, 0.0, 1.0], "rho": [0.0]}
MISTAKES = {
    "feature_past_the_end": Node("ArrayFeatureExtractor", ROWS, i64([3])),
    "too_few_scales": Node("Scaler", ROWS, offset=[0.0, 0.0], scale=[1.0, 1.0]),
    "unknown_norm": Node("Normalizer", ROWS, norm="L3"),
    "unknown_category": Node("OneHotEncoder", WORDS, cats_strings=["a"], zeros=0),
    "more_keys_than_values": Node(
        "LabelEncoder-2", WORDS, keys_strings=["a", "b"], values_int64s=[1]
    ),
    "more_labels_than_scores": Node("ZipMap", ROWS, classlabels_int64s=[1, 2, 3, 4]),
    "too_few_coefficients": Node("LinearRegressor", ROWS, coefficients=[1.0]),
    "too_few_class_coefficients": Node(
        "LinearClassifier",
        ROWS,
        outputs=2,
        coefficients=[1.0, 2.0],
        intercepts=[0.0, 0.0],
        classlabels_ints=[0, 1],
    ),
    "short_support_vector": Node(
        "SVMRegressor", ROWS, n_supports=1, support_vectors=[1.0], coefficients=[1.0], **ONE_SUPPORT
    ),
    "tree_feature_past_the_end": tree_regressor(POINTS[:, :1]),
    "tree_child_missing": tree_regressor(nodes_truenodeids=[1, 9, 0, 0, 0, 1, 0, 0]),
    "tree_cycle": tree_regressor(nodes_truenodeids=[1, 0, 0, 0, 0, 1, 0, 0]),
    "tree_lists_of_unlike_lengths": tree_regressor(nodes_featureids=[0]),
    "tree_target_past_the_end": tree_regressor(targets=2, target_ids=[0, 2] * 5),
    "tree_class_past_the_end": tree_classifier(class_ids=[0, 1, 3] * 5),
    "ensemble_leaf_past_the_end": tree_ensemble(nodes_falsenodeids=[0, 2, 5]),
    "ensemble_root_past_the_end": tree_ensemble(tree_roots=[0, 3]),
    "ensemble_cycle": tree_ensemble(nodes_truenodeids=[0, 1, 3]),
    "concat_of_unlike_shapes": Node("StringConcat", WORDS, WORDS[0, :2]),
    "unclosed_group": Node("RegexFullMatch", WORDS, pattern="(a"),
    "back_reference": Node("RegexFullMatch", WORDS, pattern=r"(a)\1"),
    "normalizing_two_rows": Node("StringNormalizer", WORDS, **STOP),
    "word_as_float": Node("Cast", text(["one"]), to=TensorProto.FLOAT),
    "empty_string_as_integer": Node("Cast", text([""]), to=TensorProto.INT64),
    "tokenizer_without_a_rule": tokenizer(WORDS),
    "distance_of_unlike_widths": Node("CDist", ROWS, ROWS[:, :2]),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_wrong_node_is_refused_by_both(name: str) -> None:
    node = MISTAKES[name]
    for ort in (onnxruntime, pumice):
        errors = errors_of(ort)
        refusals = (
            errors.Fail,
            errors.InvalidArgument,
            errors.InvalidGraph,
            errors.RuntimeException,
        )
        with pytest.raises(refusals):
            open_session(ort, node.model()).run(None, node.feed)


PAIR = [text(["a", "é"]), text(["東京"])]
FLAGS = [{"flag": np.array(flag), "x": WORDS[0]} for flag in (True, False, True)]
GRAPHS: dict[str, tuple[str, list[dict[str, Any]]]] = {
    "initializer": (
        """(int64[N] at) => (string[N] y, string[3] table) <string[3] table = {"zero", "", "två"}> {
            y = Gather(table, at)
        }""",
        [{"at": i64([2, 0, 2])}, {"at": i64([])}, {"at": i64([1])}],
    ),
    "constants_alone": (
        """() => (string[2] y, bool[2] same) <string[2] a = {"x", ""}, string b = {"é"}> {
            y = StringConcat(a, b)
            same = Equal(y, b)
        }""",
        [{}, {}],
    ),
    "input_as_output": ("(string[N] x) => (string[N] x) {}", [{"x": WORDS[1]}]),
    "between_numbers": (
        """(string[N] x) => (string[N] y) <string unit = {" m"}> {
            number = Cast<to = 1>(x)
            twice = Add(number, number)
            spelt = Cast<to = 8>(twice)
            y = StringConcat(spelt, unit)
        }""",
        [{"x": text(["1.25", "-3"])}, {"x": text(["8"] * 100)}],
    ),
    "shape_from_the_text": (
        """(string[N] x) => (string[M] y, int64[2] shape) <string none = {""}> {
            pieces, counts = StringSplit(x)
            shape = Shape(pieces)
            is_padding = Equal(pieces, none)
            is_word = Not(is_padding)
            places = NonZero(is_word)
            pairs = Transpose(places)
            y = GatherND(pieces, pairs)
        }""",
        [{"x": WORDS[1]}, {"x": text(["a b", "c", ""])}],
    ),
    "if": (
        """(bool flag, string[N] x) => (string[M] y) {
            y = If(flag) <
                then_branch = yes () => (string[N] twice) { twice = StringConcat(x, x) },
                else_branch = no () => (string[1] word) { word = Constant<value_strings = ["ö"]>() }
            >
        }""",
        FLAGS,
    ),
    "loop": (
        """(int64 trips, string x) => (string last) {
            last = Loop(trips, "", x) <
                body = trip (int64 at, bool go, string old) => (bool on, string more) {
                    on = Identity(go)
                    digit = Cast<to = 8>(at)
                    more = StringConcat(old, digit)
                }
            >
        }""",
        [{"trips": i64(trips), "x": text("é")} for trips in (12, 0, 1)],
    ),
    "sequence": (
        """(seq(string[N]) xs, string[M] x) => (seq(string[K]) rest, string[L] first, string[J] all)
        <int64 zero = {0}> {
            longer = SequenceInsert(xs, x)
            first = SequenceAt(longer, zero)
            rest = SequenceErase(longer, zero)
            all = ConcatFromSequence<axis = 0>(longer)
        }""",
        [{"xs": PAIR, "x": WORDS[0]}, {"xs": PAIR[:1], "x": text([])}],
    ),
    "sequence_from_empty": (
        """(string[N] x) => (seq(string[N]) none, seq(string[N]) one) {
            none = SequenceEmpty<dtype = 8>()
            one = SequenceInsert(none, x)
        }""",
        [{"x": WORDS[1]}],
    ),
    "optional": (
        """(optional(string[N]) x) => (string[M] y) {
            has = OptionalHasElement(x)
            y = If(has) <
                then_branch = yes () => (string[N] given) { given = OptionalGetElement(x) },
                else_branch = no () => (string[1] word) { word = Constant<value_strings = ["-"]>() }
            >
        }""",
        [{"x": WORDS[0]}, {"x": None}, {}],
    ),
    "map_to_maps": (
        """(map(int64, float) x) => (seq(map(string, float)) y) {
            row = ai.onnx.ml.DictVectorizer<int64_vocabulary = [5, 3]>(x)
            y = ai.onnx.ml.ZipMap<classlabels_strings = ["five", "three"]>(row)
        }""",
        [{"x": {3: 0.1, 4: 1.0}}, {"x": {5: 2.0}}],
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_of_strings_or_maps_agrees_run_after_run(name: str) -> None:
    graph, feeds = GRAPHS[name]
    assert_agree(parse(graph), *feeds)


UNSUPPORTED = {
    "Unicode property": r"""(string[N] x) => (bool[N] y) {
        y = RegexFullMatch<pattern = "\\p{Han}+">(x)
    }""",
    "Unique.*strings": "(string[N] x) => (string[M] y) { y = Unique(x) }",
    "Loop.*stacked": """(int64 trips, string x) => (string[N] all) {
        all = Loop(trips, "") <
            body = trip (int64 at, bool go) => (bool on, string each) {
                on = Identity(go)
                each = Identity(x)
            }
        >
    }""",
    "Scan.*strings": """(string[N, 3] x) => (string[N, 3] all) {
        all = Scan(x) <
            num_scan_inputs = 1,
            body = step (string[3] row) => (string[3] each) { each = StringConcat(row, row) }
        >
    }""",
    "SequenceMap.*strings": """(seq(string[N]) xs) => (seq(string[N]) ys) {
        ys = SequenceMap(xs) <
            body = each (string[N] x) => (string[N] y) { y = StringConcat(x, x) }
        >
    }""",
}


@pytest.mark.parametrize("cause", UNSUPPORTED)
def test_what_pumice_lacks_is_refused_at_load(cause: str) -> None:
    with pytest.raises(pumice.errors.Fail, match=cause):
        open_session(pumice, parse(UNSUPPORTED[cause]))
