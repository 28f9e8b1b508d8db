"""Models as skl2onnx and onnxmltools write them, trained here on seeded data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pandas as pd
import pumice
import pytest
import skl2onnx
import xgboost
from onnxmltools.convert.common import data_types as booster_types
from skl2onnx.common import data_types
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    feature_selection,
    gaussian_process,
    impute,
    linear_model,
    mixture,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.pipeline import make_pipeline

from .compare import assert_agree, assert_same, open_session

# The training libraries warn of their own defaults, and of stopping early.
pytestmark = pytest.mark.filterwarnings("ignore")

ROWS, TRAINING_ROWS, COLUMNS = 240, 160, 5
OPSETS = {"": 21, "ai.onnx.ml": 3}
# Errors add up over a whole model. Some graphs of f64 inputs have f32 steps.
TOLERANCE = 1e-5

random = np.random.default_rng(0)
F64 = random.normal(size=(ROWS, COLUMNS))
F32 = F64.astype(np.float32)
I64 = np.clip(np.round(F64 * 1.5 + 3), 0, 6).astype(np.int64)
COUNTS = I64.astype(np.float32)
GAPS = np.where(random.random(F32.shape) < 0.15, np.float32(np.nan), F32)
SPARSE = np.where(random.random(F32.shape) < 0.3, np.float32(0), GAPS)
CODES = np.column_stack([COUNTS[:, :2], GAPS[:, 2:]])
COLOURS = random.choice(["red", "green", "blå", "青", ""], size=(ROWS, 2)).astype(object)

REAL = F64 @ [1, -0.7, 0.5, 0, 0.2] + F64[:, 0] * F64[:, 1] / 2 + random.normal(size=ROWS) / 3
PAIR = np.column_stack([REAL, F64[:, 3] - REAL / 2])
TWO = (REAL > 0).astype(np.int64)
THREE = np.digitize(REAL, [-0.6, 0.6])
FOUR = np.array([7, -2, 40, 3])[np.digitize(REAL, [-1, 0, 1])]
YES_NO = np.array(["no", "yes"])[TWO]
NAMES = np.array(["low", "médium", "high"])[THREE]
# No threshold on the first column separates this.
BY_CODE = np.isin(I64[:, 0], [1, 3, 6]) * 2 + REAL / 4

ZIPMAP = {"zipmap": True}
PLAIN = {"zipmap": False}
RAW = {"zipmap": False, "raw_scores": True}
CDIST = {"optim": "cdist"}
FEW = {"n_estimators": 7, "max_depth": 3}


@dataclass
class Case:
    """An estimator, the rows to train and run it on, and the converter's options."""

    estimator: Any
    target: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    rows: Any = field(default_factory=lambda: F32)
    fit: dict[str, Any] = field(default_factory=dict)
    opsets: dict[str, int] = field(default_factory=lambda: OPSETS)
    tolerance: float = TOLERANCE


def linear_models() -> dict[str, Case]:
    """List the linear models."""
    logistic = linear_model.LogisticRegression
    targets = {"two": TWO, "four": FOUR, "yes_no": YES_NO, "names": NAMES}
    outputs: dict[str, Any] = {
        "zipmap": ZIPMAP,
        "plain": PLAIN,
        "raw": RAW,
        "columns": {"zipmap": "columns"},
    }
    return {
        f"logistic_{labels}_{output}": Case(logistic(), target, options)
        for labels, target in targets.items()
        for output, options in outputs.items()
    } | {
        "logistic_class_labels": Case(logistic(), NAMES, PLAIN | {"output_class_labels": True}),
        "logistic_f64": Case(logistic(), FOUR, PLAIN, F64),
        "logistic_i64": Case(logistic(), TWO, ZIPMAP, I64),
        "logistic_one_vs_rest": Case(multiclass.OneVsRestClassifier(logistic()), NAMES),
        "logistic_calibrated": Case(calibration.CalibratedClassifierCV(logistic(), cv=2), THREE),
        "linear": Case(linear_model.LinearRegression(), REAL),
        "linear_two_targets": Case(linear_model.LinearRegression(), PAIR),
        "linear_no_intercept": Case(linear_model.LinearRegression(fit_intercept=False), REAL),
        "linear_f64": Case(linear_model.LinearRegression(), REAL, rows=F64, tolerance=1e-12),
        "linear_i64": Case(linear_model.Ridge(), REAL, rows=I64),
        "ridge_two": Case(linear_model.RidgeClassifier(), TWO),
        "ridge_names": Case(linear_model.RidgeClassifier(), NAMES),
        "sgd_log": Case(linear_model.SGDClassifier("log_loss", alpha=0.1), THREE),
        "sgd_huber": Case(linear_model.SGDClassifier("modified_huber", alpha=0.1), YES_NO),
        "poisson": Case(linear_model.PoissonRegressor(), np.abs(REAL)),
        "bayesian_ridge": Case(linear_model.BayesianRidge(), REAL, {"return_std": True}),
        "discriminant": Case(discriminant_analysis.LinearDiscriminantAnalysis(), FOUR),
        "multi_output": Case(multioutput.MultiOutputRegressor(linear_model.Ridge()), PAIR),
    }


def support_vector_machines() -> dict[str, Case]:
    """List the SVMs. Their sums cancel, so they lose a digit more than other models."""
    cases = {
        "svc_raw": Case(svm.SVC(), FOUR, RAW),
        "svc_one_vs_one": Case(svm.SVC(decision_function_shape="ovo"), FOUR),
        "svc_yes_no": Case(svm.SVC(), YES_NO),
        "svc_other_labels": Case(svm.SVC(), TWO * 5 + 2),
        "svc_i64": Case(svm.SVC(), THREE, rows=I64),
        "svc_f64": Case(svm.SVC(), THREE, rows=F64),
        "nu_svc": Case(svm.NuSVC(nu=0.4), TWO),
        "nu_svc_probabilities": Case(svm.NuSVC(nu=0.4, probability=True), FOUR, PLAIN),
        "linear_svc_two": Case(svm.LinearSVC(), TWO),
        "linear_svc_names": Case(svm.LinearSVC(), NAMES),
        "linear_svr": Case(svm.LinearSVR(), REAL),
        "nu_svr": Case(svm.NuSVR(), REAL),
        "svr_i64": Case(svm.SVR(), REAL, rows=I64),
    }
    for name in ("linear", "poly", "rbf", "sigmoid"):
        kernel = {"kernel": name, "gamma": 0.1, "coef0": 0.5}
        cases |= {
            f"svc_{name}_two": Case(svm.SVC(**kernel), TWO),
            f"svc_{name}_four": Case(svm.SVC(**kernel), FOUR),
            f"svc_{name}_two_probabilities": Case(svm.SVC(**kernel, probability=True), TWO),
            f"svc_{name}_names_probabilities": Case(svm.SVC(**kernel, probability=True), NAMES),
            f"svr_{name}": Case(svm.SVR(**kernel), REAL),
            f"one_class_{name}": Case(svm.OneClassSVM(**kernel, nu=0.2), rows=F32 + 1),
        }
    for case in cases.values():
        case.tolerance = 1e-4
    return cases


def trees() -> dict[str, Case]:
    """List scikit-learn's trees and their ensembles."""
    classifiers: dict[str, Callable[[], Any]] = {
        "tree": lambda: tree.DecisionTreeClassifier(max_depth=5),
        "forest": lambda: ensemble.RandomForestClassifier(**FEW),
        "extra_trees": lambda: ensemble.ExtraTreesClassifier(**FEW),
        "boosting": lambda: ensemble.GradientBoostingClassifier(**FEW),
        "hist_boosting": lambda: ensemble.HistGradientBoostingClassifier(max_iter=5),
        "ada_boost": lambda: ensemble.AdaBoostClassifier(n_estimators=4),
    }
    regressors: dict[str, Callable[[], Any]] = {
        "tree": tree.DecisionTreeRegressor,
        "forest": lambda: ensemble.RandomForestRegressor(**FEW),
        "extra_trees": lambda: ensemble.ExtraTreesRegressor(**FEW),
        "boosting": lambda: ensemble.GradientBoostingRegressor(**FEW),
        "hist_boosting": lambda: ensemble.HistGradientBoostingRegressor(max_iter=5),
        "ada_boost": lambda: ensemble.AdaBoostRegressor(n_estimators=4),
    }
    cases = {f"{name}_regression": Case(make(), REAL) for name, make in regressors.items()}
    for name, make in classifiers.items():
        cases |= {
            f"{name}_two": Case(make(), TWO, PLAIN),
            f"{name}_yes_no": Case(make(), YES_NO),
            f"{name}_four": Case(make(), FOUR),
            f"{name}_names": Case(make(), NAMES, PLAIN),
        }
    paths = {"decision_path": True, "decision_leaf": True}
    return cases | {
        "tree_two_targets": Case(regressors["tree"](), PAIR),
        "tree_paths": Case(tree.DecisionTreeRegressor(max_depth=3), REAL, paths),
        "tree_other_labels": Case(classifiers["tree"](), TWO * 5 + 2),
        "forest_two_targets": Case(regressors["forest"](), PAIR),
        "forest_two_labels": Case(classifiers["forest"](), np.column_stack([TWO, THREE]), PLAIN),
        "forest_gaps": Case(classifiers["forest"](), THREE, rows=GAPS),
        "forest_f64": Case(classifiers["forest"](), THREE, PLAIN, F64),
        "forest_i64": Case(classifiers["forest"](), THREE, PLAIN, I64),
        "forest_regression_i64": Case(regressors["forest"](), REAL, rows=I64),
        "forest_opset_1": Case(classifiers["forest"](), THREE, opsets={"": 12, "ai.onnx.ml": 1}),
        "boosting_two_raw": Case(classifiers["boosting"](), TWO, RAW),
        "boosting_four_raw": Case(classifiers["boosting"](), FOUR, RAW),
        "hist_boosting_gaps": Case(classifiers["hist_boosting"](), TWO, rows=GAPS),
        "hist_boosting_regression_gaps": Case(regressors["hist_boosting"](), REAL, rows=GAPS),
        "isolation_forest": Case(ensemble.IsolationForest(n_estimators=3, max_samples=32)),
        "bagging": Case(ensemble.BaggingRegressor(n_estimators=3, max_features=3), REAL),
    }


def other_models() -> dict[str, Case]:
    """List the models that become standard operators, for the most part."""
    network = {"hidden_layer_sizes": (8, 4), "max_iter": 30, "learning_rate_init": 0.03}
    voters = [("linear", linear_model.LogisticRegression()), ("bayes", naive_bayes.GaussianNB())]
    mixtures = {
        f"mixture_{kind}": Case(
            mixture.GaussianMixture(3, covariance_type=kind), options={"score_samples": True}
        )
        for kind in ("full", "tied", "diag", "spherical")
    }
    return mixtures | {
        "knn_two": Case(neighbors.KNeighborsClassifier(), TWO),
        "knn_names": Case(neighbors.KNeighborsClassifier(weights="distance"), NAMES, PLAIN),
        "knn_cdist": Case(neighbors.KNeighborsClassifier(), FOUR, CDIST),
        "knn_regression": Case(neighbors.KNeighborsRegressor(p=1), REAL),
        "knn_regression_f64": Case(neighbors.KNeighborsRegressor(), PAIR, CDIST, F64),
        "nearest_neighbors": Case(neighbors.NearestNeighbors(n_neighbors=3, radius=None)),
        "gaussian_bayes": Case(naive_bayes.GaussianNB(), NAMES),
        "gaussian_bayes_f64": Case(naive_bayes.GaussianNB(), FOUR, PLAIN, F64),
        "bernoulli_bayes": Case(naive_bayes.BernoulliNB(), TWO),
        "multinomial_bayes": Case(naive_bayes.MultinomialNB(), FOUR, rows=COUNTS),
        "complement_bayes": Case(naive_bayes.ComplementNB(), THREE, rows=I64),
        "categorical_bayes": Case(naive_bayes.CategoricalNB(min_categories=7), THREE, rows=I64),
        "k_means": Case(cluster.KMeans(4, n_init=1)),
        "k_means_f64": Case(cluster.KMeans(4, n_init=1), rows=F64, tolerance=1e-12),
        "k_means_i64": Case(cluster.MiniBatchKMeans(3, n_init=1), rows=I64),
        "mlp_two": Case(neural_network.MLPClassifier(**network), YES_NO),
        "mlp_four": Case(neural_network.MLPClassifier(activation="tanh", **network), FOUR),
        "mlp_regression": Case(neural_network.MLPRegressor(**network), REAL),
        "gaussian_process": Case(gaussian_process.GaussianProcessRegressor(), REAL, rows=F64),
        "voting": Case(
            ensemble.VotingClassifier(voters, voting="soft", flatten_transform=False), NAMES
        ),
        "stacking": Case(ensemble.StackingClassifier(voters, cv=2), THREE),
    }


def transformers() -> dict[str, Case]:
    """List the steps that prepare features."""
    one_hot, ordinal = preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder
    unknown = {"handle_unknown": "use_encoded_value", "unknown_value": -1}
    unseen_colours, unseen_numbers = COLOURS.copy(), I64.copy()
    unseen_colours[-3:, 0], unseen_numbers[-3:, 0] = "mauve", 99
    bins = preprocessing.KBinsDiscretizer
    return {
        "pca": Case(decomposition.PCA(3)),
        "pca_whitened_f64": Case(decomposition.PCA(3, whiten=True), rows=F64, tolerance=1e-12),
        "truncated_svd_i64": Case(decomposition.TruncatedSVD(2), rows=I64),
        "standard_scaler": Case(preprocessing.StandardScaler()),
        "standard_scaler_f64": Case(preprocessing.StandardScaler(), rows=F64, tolerance=1e-12),
        "standard_scaler_i64": Case(preprocessing.StandardScaler(), rows=I64),
        "min_max_scaler": Case(preprocessing.MinMaxScaler(clip=True)),
        "max_abs_scaler": Case(preprocessing.MaxAbsScaler()),
        "robust_scaler": Case(preprocessing.RobustScaler(), rows=GAPS),
        "power_transformer": Case(preprocessing.PowerTransformer()),
        "polynomial_features": Case(preprocessing.PolynomialFeatures()),
        "normalizer_l1": Case(preprocessing.Normalizer("l1")),
        "normalizer_l2": Case(preprocessing.Normalizer("l2")),
        "normalizer_max": Case(preprocessing.Normalizer("max")),
        "normalizer_f64": Case(preprocessing.Normalizer(), rows=F64, tolerance=1e-12),
        "binarizer": Case(preprocessing.Binarizer(threshold=3), rows=COUNTS),
        "imputer_mean": Case(impute.SimpleImputer(), rows=GAPS),
        "imputer_strings": Case(
            impute.SimpleImputer(missing_values="", strategy="most_frequent"), rows=COLOURS
        ),
        "imputer_knn": Case(impute.KNNImputer(n_neighbors=3), rows=GAPS),
        "one_hot_strings": Case(one_hot(handle_unknown="ignore"), rows=unseen_colours),
        "one_hot_integers": Case(one_hot(handle_unknown="ignore"), rows=unseen_numbers),
        "one_hot_drop_first": Case(one_hot(drop="first"), rows=COLOURS),
        "ordinal_strings": Case(ordinal(**unknown), rows=unseen_colours),
        "ordinal_integers": Case(ordinal(**unknown), rows=unseen_numbers),
        "label_encoder_strings": Case(preprocessing.LabelEncoder(), rows=unseen_colours[:, 0]),
        "label_encoder_integers": Case(preprocessing.LabelEncoder(), rows=FOUR),
        "label_encoder_floats": Case(preprocessing.LabelEncoder(), rows=COUNTS[:, 0]),
        "label_binarizer": Case(preprocessing.LabelBinarizer(), rows=FOUR),
        "bins_ordinal": Case(bins(4, encode="ordinal")),
        "bins_one_hot": Case(bins(3, encode="onehot-dense", strategy="uniform")),
        "select_best": Case(feature_selection.SelectKBest(k=2), THREE),
    }


def lightgbm_models() -> dict[str, Case]:
    """List LightGBM's models."""
    small = FEW | {"min_child_samples": 5, "n_jobs": 1, "verbose": -1}
    classifier, regressor = lightgbm.LGBMClassifier, lightgbm.LGBMRegressor
    by_code = small | {"min_data_per_group": 3, "cat_smooth": 1, "max_cat_to_onehot": 1}
    categories = {"categorical_feature": [0, 1]}
    return {
        "lightgbm_two": Case(classifier(**small), TWO),
        "lightgbm_two_plain": Case(classifier(**small), TWO, PLAIN),
        "lightgbm_yes_no": Case(classifier(**small), YES_NO),
        "lightgbm_four": Case(classifier(**small), FOUR),
        "lightgbm_names": Case(classifier(**small), NAMES, PLAIN),
        "lightgbm_gaps": Case(classifier(**small), THREE, rows=GAPS),
        "lightgbm_i64": Case(classifier(**small), THREE, rows=I64),
        "lightgbm_regression": Case(regressor(**small), REAL),
        "lightgbm_regression_gaps": Case(regressor(**small), REAL, rows=SPARSE),
        "lightgbm_regression_split": Case(regressor(**small), REAL, {"split": 3}),
        "lightgbm_poisson": Case(regressor(objective="poisson", **small), np.abs(REAL)),
        "lightgbm_categories": Case(regressor(**by_code), BY_CODE, rows=CODES, fit=categories),
        "lightgbm_two_categories": Case(
            classifier(**by_code), (BY_CODE > 1).astype(int), rows=CODES, fit=categories
        ),
        "lightgbm_ranking": Case(lightgbm.LGBMRanker(**small), THREE, fit={"group": [20] * 8}),
    }


def xgboost_models() -> dict[str, Case]:
    """List XGBoost's models."""
    small = FEW | {"n_jobs": 1}
    classifier, regressor = xgboost.XGBClassifier, xgboost.XGBRegressor
    by_code = small | {"enable_categorical": True, "feature_types": ["c", "c", "q", "q", "q"]}
    return {
        "xgboost_two": Case(classifier(**small), TWO),
        "xgboost_two_unbalanced": Case(classifier(**small), (REAL > 1).astype(int)),
        "xgboost_three": Case(classifier(**small), THREE),
        "xgboost_softmax": Case(classifier(objective="multi:softmax", **small), THREE),
        "xgboost_gaps": Case(classifier(**small), THREE, rows=GAPS),
        "xgboost_i64": Case(classifier(**small), TWO, rows=I64),
        "xgboost_regression": Case(regressor(**small), REAL),
        "xgboost_regression_gaps": Case(regressor(**small), REAL, rows=SPARSE),
        "xgboost_poisson": Case(regressor(objective="count:poisson", **small), np.abs(REAL)),
        "xgboost_categories": Case(regressor(**by_code), BY_CODE, rows=CODES),
        "xgboost_ranking": Case(regressor(objective="rank:pairwise", **small), THREE),
    }


CASES = linear_models() | support_vector_machines() | trees() | other_models() | transformers()
CASES |= lightgbm_models() | xgboost_models()


def input_type(types: Any, rows: Any) -> Any:
    """Describe any number of such rows, with a converter's module of `types`."""
    kinds = {"float32": "Float", "float64": "Double", "int64": "Int64", "object": "String"}
    return getattr(types, f"{kinds[rows.dtype.name]}TensorType")([None, *rows.shape[1:]])


@cache
def trained(name: str) -> onnx.ModelProto:
    """Train and convert a case."""
    case = CASES[name]
    estimator = case.estimator
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    data = [part[:TRAINING_ROWS] for part in (case.rows, case.target) if part is not None]
    estimator.fit(*data, **case.fit)

    model: onnx.ModelProto
    if name.startswith(("lightgbm", "xgboost")):
        convert = getattr(onnxmltools, f"convert_{name.partition('_')[0]}")
        inputs = [("x", input_type(booster_types, case.rows))]
        model = convert(estimator, initial_types=inputs, **case.options)
    else:
        model = converted(estimator, {"x": case.rows}, case.options, case.opsets)
    return model


def converted(
    estimator: Any,
    feed: dict[str, Any],
    options: dict[Any, Any] | None = None,
    opsets: dict[str, int] = OPSETS,
) -> onnx.ModelProto:
    """Convert with skl2onnx, for inputs like those of `feed`."""
    inputs = [(name, input_type(data_types, rows)) for name, rows in feed.items()]
    model: onnx.ModelProto = skl2onnx.convert_sklearn(
        estimator, "model", inputs, options=options or None, target_opset=opsets
    )
    return model


def batches(feed: dict[str, Any], *sizes: int) -> list[dict[str, Any]]:
    """Give the last rows of each input, for each size."""
    return [{name: rows[len(rows) - size :] for name, rows in feed.items()} for size in sizes]


@pytest.mark.parametrize("name", CASES)
def test_a_model_agrees_on_batches_of_each_size(name: str) -> None:
    case, model = CASES[name], trained(name)
    sizes = [ROWS - TRAINING_ROWS, 1, 7]
    # ONNX Runtime refuses to extract no features.
    if all(node.op_type != "ArrayFeatureExtractor" for node in model.graph.node):
        sizes.append(0)
    assert_agree(model, *batches({"x": case.rows}, *sizes), tolerance=case.tolerance)


@pytest.mark.parametrize("name", ["mlp_two", "mlp_four", "gaussian_bayes"])
def test_a_classifier_that_looks_its_labels_up_gives_none_for_no_rows(name: str) -> None:
    outputs = open_session(onnxruntime, trained(name)).run(None, {"x": F32})
    actual = open_session(pumice, trained(name)).run(None, {"x": F32[:0]})
    assert_same(actual, [output[:0] for output in outputs])


def test_a_forest_compares_f64_rows_in_f64() -> None:
    rows = 1 + F64 * 1e-3
    forest = ensemble.RandomForestRegressor(**FEW, random_state=0).fit(rows, REAL)
    model = converted(forest, {"x": rows})
    # skl2onnx declares f64 here, which the operator does not give.
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    root = forest.estimators_[0].tree_
    rows[:3, root.feature[0]] = root.threshold[0] + np.array([-1e-12, 0, 1e-12])
    assert_agree(model, {"x": rows})


@pytest.mark.parametrize(
    "last",
    [linear_model.LogisticRegression(), ensemble.RandomForestClassifier(**FEW, random_state=0)],
    ids=["logistic", "forest"],
)
def test_a_pipeline_agrees_on_columns_of_several_types(last: Any) -> None:
    columns = {"age": GAPS[:, 0], "fare": F32[:, 1], "deck": I64[:, 2]}
    columns |= {"hull": COLOURS[:, 0], "sail": COLOURS[:, 1]}
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    features = compose.make_column_transformer(
        (numbers, ["age", "fare"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["hull", "sail"]),
        (preprocessing.OrdinalEncoder(), ["deck"]),
    )
    pipeline = make_pipeline(features, last).fit(pd.DataFrame(columns), NAMES)
    feed = {name: column[:, None] for name, column in columns.items()}
    assert_agree(converted(pipeline, feed), *batches(feed, 50, 1), tolerance=TOLERANCE)


@pytest.mark.parametrize(
    ("key_type", "keys"),
    [
        (data_types.StringTensorType, ["a", "b", "ç", "d"]),
        (data_types.Int64TensorType, [5, -1, 9, 2]),
    ],
    ids=["strings", "integers"],
)
def test_a_dict_vectorizer_agrees_on_known_unknown_and_missing_keys(
    key_type: Any, keys: list[Any]
) -> None:
    records = [dict(zip(keys[:3], row[:3].tolist(), strict=True)) for row in F32]
    pipeline = make_pipeline(feature_extraction.DictVectorizer(), linear_model.Ridge())
    record_type = data_types.DictionaryType(key_type([1]), data_types.FloatTensorType([1]))
    model = skl2onnx.convert_sklearn(
        pipeline.fit(records, REAL), "model", [("x", record_type)], target_opset=OPSETS
    )
    assert_agree(model, {"x": records[0]}, {"x": {keys[3]: 1.0, keys[1]: -2.0}})


CORPUS = [
    "The quick brown fox jumps over the lazy dog.",
    "the dog, the DOG and the other dog sleep",
    "A fox is not a dog; is it?",
    "Crème brûlée à la carte, naïve café",
    "Größe und Maße der Straße",
    "Съешь ещё этих мягких булок",
    "東京 は 晴れ 東京 は 雨",
    "error 404 at line_12: file-not-found (x86_64)",
]
DOCUMENTS = [*CORPUS, "", "?!", "nothing known here", "quick  brown\tdog\nthe lazy fox 🦊 café"]
# Without this, changing case needs the locale en_US.UTF-8 on ONNX Runtime.
UTF8: dict[str, Any] = {"locale": "C.UTF-8"}
VECTORIZERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "counts": (CountVectorizer(), UTF8),
    "counts_cased": (CountVectorizer(lowercase=False), {}),
    "counts_binary": (CountVectorizer(binary=True), UTF8),
    "counts_bigrams": (CountVectorizer(ngram_range=(2, 2)), UTF8),
    "counts_stop_words": (CountVectorizer(stop_words=["the", "is", "und"]), UTF8),
    "counts_pattern": (CountVectorizer(), UTF8 | {"tokenexp": r"[\p{L}\d_]{2,}"}),
    "counts_separators": (CountVectorizer(), UTF8 | {"separators": [" ", "[.,;:?]", r"\t"]}),
    "counts_characters": (CountVectorizer(analyzer="char", ngram_range=(1, 2)), UTF8),
    "tfidf": (TfidfVectorizer(), UTF8),
    "tfidf_trigrams": (TfidfVectorizer(ngram_range=(1, 3)), UTF8),
    "tfidf_english": (TfidfVectorizer(stop_words="english", ngram_range=(1, 2)), UTF8),
    "tfidf_sublinear_l1": (TfidfVectorizer(sublinear_tf=True, norm="l1"), UTF8),
    "tfidf_unweighted": (TfidfVectorizer(use_idf=False, norm=None), UTF8),
    "tfidf_own_pattern": (TfidfVectorizer(token_pattern=r"\b[a-z]{3,}\b"), UTF8),
    "tfidf_characters": (TfidfVectorizer(analyzer="char", ngram_range=(2, 3)), UTF8),
}


@pytest.mark.parametrize("name", VECTORIZERS)
def test_a_text_vectorizer_agrees_on_documents_together_and_alone(name: str) -> None:
    vectorizer, options = VECTORIZERS[name]
    column = np.array(DOCUMENTS, object)[:, None]
    model = converted(vectorizer.fit(CORPUS), {"x": column}, options)
    assert_agree(model, {"x": column}, *({"x": row[None]} for row in column))


def test_a_text_classifier_agrees() -> None:
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), linear_model.LogisticRegression())
    pipeline.fit(CORPUS, ["en", "en", "en", "other", "other", "other", "other", "log"])
    feed = {"x": np.array(DOCUMENTS, object)}
    model = converted(pipeline, feed, {TfidfVectorizer: UTF8})
    assert_agree(model, *batches(feed, len(DOCUMENTS), 1), tolerance=TOLERANCE)


@pytest.mark.parametrize("alternate_sign", [False, True])
def test_a_feature_hasher_agrees(alternate_sign: bool) -> None:
    hasher = feature_extraction.FeatureHasher(
        16, input_type="string", alternate_sign=alternate_sign, dtype=np.float32
    )
    feed = {"x": COLOURS}
    assert_agree(converted(hasher.fit(COLOURS), feed), *batches(feed, 30, 1))
