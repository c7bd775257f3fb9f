"""The translation of the Embedding entry into inputs, and the layers that read them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from learningmachine.config.document import KeyPath
from learningmachine.errors import quoted, suggest
from learningmachine.neuronblocks.graph import Activation, Block, Node, Tensor
from learningmachine.neuronblocks.project import Inputs, Project, Root, Training
from learningmachine.options import Count, Name, Names, PositiveInt, Rate, Sizes, as_list

_ENTRY: KeyPath = ("architecture", 0)
_CLEANING = {"unicode_fix": "fix_unicode", "DBC2SBC": "half_width"}
_LANGUAGES = {"english": "english", "chinese": "chinese"}
_TOKENIZERS = {"nltk": "prose", "jieba": "jieba"}
_ALL_WORDS = 100_000_000


@dataclass(frozen=True, kw_only=True)
class _Entry:
    layer: Literal["Embedding"]
    conf: dict[str, dict[str, Any]]
    weight_on_gpu: bool = True


@dataclass(frozen=True, kw_only=True)
class _Table:
    cols: Names
    dim: PositiveInt
    fix_weight: bool = False


@dataclass(frozen=True, kw_only=True)
class _Pieces(_Table):
    bpe_path: Name


@dataclass(frozen=True, kw_only=True)
class _Characters:
    cols: Names
    type: Literal["CNNCharEmbedding", "LSTMCharEmbedding"]
    embedding_matrix_dim: PositiveInt = 30
    padding: Count = 0


@dataclass(frozen=True, kw_only=True)
class _CharCNN(_Characters):
    dim: Sizes
    window_size: Sizes = 3
    stride: Sizes = 1
    activation: Activation = "ReLU"
    dropout: Rate = 0.0


@dataclass(frozen=True, kw_only=True)
class _CharLSTM(_Characters):
    dim: PositiveInt
    bidirect_flag: bool = True
    dropout: Rate = 0.2


class Embeddings:
    """The translated Embedding entry: the config's `inputs`, and the output of its `branches`."""

    def __init__(self, project: Project, nodes: list[Node]) -> None:
        self._project, self._nodes = project, nodes
        entry = project.source.section(_Entry, _ENTRY)
        self._features = {name: self._read_feature(name) for name in entry.conf}
        self._lengths = self._length_limits()
        self.inputs: dict[str, dict[str, Any]] = {}
        self.frozen: list[Node] = []
        wanted = project.inputs.add_start_end_for_seq
        self.has_boundaries = project.problem == "tagging" if wanted is None else wanted
        self.has_boundaries &= project.problem != "mrc"
        self.branches = {name: self._add_branch(name) for name in self._branch_names()}

    def _branch_names(self) -> list[str]:
        names = list(self._project.inputs.model_inputs)
        if self._project.problem != "mrc":
            return names
        if "passage" not in names or len(names) < 2:
            fault = 'mrc needs a branch named "passage", and one for the question. Add them.'
            raise self._project.fault(Inputs, "model_inputs", fault)
        names.remove("passage")
        return [names[0], "passage", *names[1:]]

    def _read_feature(self, name: str) -> Any:
        path = (*_ENTRY, "conf", name)
        kind: Any = _Pieces if name == "bpe" else _Table
        if name == "char":
            recurrent = self._project.source.at(path).get("type") == "LSTMCharEmbedding"
            kind = _CharLSTM if recurrent else _CharCNN
        return self._project.source.section(kind, path)

    def _length_limits(self) -> dict[str, int]:
        project, training = self._project, self._project.training
        key = "fixed_lengths" if training.fixed_lengths else "max_lengths"
        known = {*project.inputs.model_inputs, *(["word"] if training.fixed_lengths else [])}
        if training.fixed_lengths and training.max_lengths:
            place = project.place(Training, "max_lengths")
            project.source.warn(place, "fixed_lengths replaces it.")
        lengths: dict[str, int] = getattr(training, key) or {}
        if project.problem == "tagging" and lengths:
            project.source.warn(project.place(Training, key), "tagging ignores this.")
            return {}
        for name in lengths.keys() - known:
            fault = f"no branch has this name, so it is ignored. {suggest(name, sorted(known))}"
            project.source.warn(project.place(Training, key, name), fault)
        return lengths

    def _add_branch(self, name: str) -> Tensor:
        """Add the inputs and layers of a branch, and return their concatenated output."""
        project, parts = self._project, []
        columns = project.inputs.model_inputs[name]
        features = {column: self._feature_of(column) for column in columns}
        tokens = [column for column, feature in features.items() if feature != "char"]
        words = [column for column in tokens if features[column] in ("word", "bpe")]
        text = (words or tokens)[0] if tokens else self._word_column_of(next(iter(features)))
        self.inputs[name] = self._text_config(name, text, tokenize=set(tokens) <= {text})
        for column, feature in features.items():
            input_name = name
            if column != text and feature != "char":
                input_name = f"{name}_{feature}"
                self.inputs[input_name] = self._column_config(input_name, column)
                self.inputs[input_name]["aligned_with"] = name
            block = Block(project.source, self._nodes, name, "", (*_ENTRY, "conf", feature))
            add_layer = self._add_char_encoder if feature == "char" else self._add_table
            part = add_layer(block, input_name, feature)
            parts.append(part if feature == "bpe" else replace(part, axes=(name,)))
        block = Block(project.source, self._nodes, name, "", _ENTRY)
        joined = block.concat(*parts)
        return block.add("Boundaries", joined) if self.has_boundaries else joined

    def _feature_of(self, column: str) -> str:
        for name, feature in self._features.items():
            if column in feature.cols:
                return name
        fault = (
            f"no feature of the Embedding has the column {quoted(column)}. Add it to its `cols`."
        )
        raise self._project.fault(Inputs, "model_inputs", fault)

    def _word_column_of(self, characters: str) -> str:
        """Return the column of words that a column of characters is derived from."""
        columns = self._project.columns
        return next((c for c in columns if f"{c.split('_')[0]}_char" == characters), characters)

    def _column_config(self, name: str, column: str) -> dict[str, Any]:
        self._project.require_column("model_inputs", column)
        vocabulary = self._project.vocabulary
        cfg: dict[str, Any] = {"column": column} if column != name else {}
        if vocabulary.min_word_frequency > 1:
            cfg["min_count"] = vocabulary.min_word_frequency
        if vocabulary.max_vocabulary:
            cfg["max_vocab"] = vocabulary.max_vocabulary
        return cfg

    def _text_config(self, name: str, column: str, *, tokenize: bool) -> dict[str, Any]:
        """Return the config of a text input. `tokenize` means that the text is raw."""
        project, cfg = self._project, self._column_config(name, column)
        steps = project.training.text_preprocessing or []
        clean = ["trim"] if project.problem == "mrc" else []  # mrc's offsets count in trimmed text
        clean += [_CLEANING[step] for step in _CLEANING if step in steps]
        if clean:
            cfg["clean"] = clean
        if tokenize and project.problem != "tagging":
            language = project.look_up(Root, "language", project.top.language, _LANGUAGES)
            tokenizer = project.training.tokenizer or ("jieba" if language == "chinese" else "nltk")
            cfg["tokenizer"] = project.look_up(Training, "tokenizer", tokenizer, _TOKENIZERS)
            if "remove_stopwords" in steps:
                cfg["stop_words"] = language
        limit = self._lengths.get(name)
        return cfg | ({"max_length": limit, "truncate": True} if limit else {})

    def _add_table(self, block: Block, input_name: str, feature: str) -> Tensor:
        """Add the Embedding for one feature of an input."""
        cfg, inputs = self._features[feature], self._project.inputs
        options: dict[str, Any] = {"dim": cfg.dim}
        if feature == "bpe":
            options |= {"merges": cfg.bpe_path, "max_pieces": self._lengths.get(input_name)}
        if feature == "word" and (vectors := self._project.paths.pre_trained_emb):
            binary = inputs.pretrained_emb_binary_or_text.lower() == "binary"
            options["vectors"] = vectors
            options["binary"] = binary and inputs.pretrained_emb_type.lower() != "glove"
            options["extra_words"] = _ALL_WORDS if inputs.involve_all_words_in_pretrained_emb else 0
        table = block.add("Embedding", input_name, role=feature, **options)
        if cfg.fix_weight:
            self.frozen.append(table.node)
        return replace(table, width=cfg.dim)

    def _add_char_encoder(self, block: Block, input_name: str, feature: str) -> Tensor:
        cfg = self._features[feature]
        options = {"char_dim": cfg.embedding_matrix_dim, "dropout": cfg.dropout}
        if self._project.training.fixed_lengths and "word" in self._lengths:
            options["max_characters"] = self._lengths["word"]
        if isinstance(cfg, _CharLSTM):
            directions = 2 if cfg.bidirect_flag else 1
            options |= {"hidden_dim": cfg.dim // directions, "bidirectional": cfg.bidirect_flag}
            encoded = block.add("CharLSTM", input_name, role=feature, **options)
            return replace(encoded, width=cfg.dim // directions * directions)
        options |= {"dim": cfg.dim, "window": cfg.window_size, "stride": cfg.stride}
        options |= {"padding": "valid", "activation": cfg.activation}
        dims, windows = as_list(cfg.dim), as_list(cfg.window_size)
        encoded = block.add("CharCNN", input_name, role=feature, **options)
        return replace(encoded, width=sum(dims) if len(dims) > 1 else dims[0] * len(windows))
