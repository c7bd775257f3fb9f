"""The Embedding entry: each branch as inputs, and the layers that read them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from learningmachine.config.document import KeyPath
from learningmachine.errors import quoted, suggest
from learningmachine.neuronblocks.graph import Activation, Block, Node, Tensor
from learningmachine.neuronblocks.project import Inputs, Project, Top, Training
from learningmachine.options import Count, Name, Names, PositiveInt, Rate, Sizes, as_list

_ENTRY: KeyPath = ("architecture", 0)
_CLEANING = {"unicode_fix": "fix_unicode", "DBC2SBC": "half_width"}
_LANGUAGES = {"english": "english", "chinese": "chinese"}
_TOKENIZERS = {"nltk": "prose", "jieba": "jieba"}
_EVERY_WORD = 100_000_000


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
    """`inputs` holds our config's inputs, and `branches` what each branch gives to the blocks."""

    def __init__(self, project: Project, nodes: list[Node]) -> None:
        self._project, self._nodes, source = project, nodes, project.source
        self._features = {name: self._feature(name) for name in source.section(_Entry, _ENTRY).conf}
        self._lengths = self._limits()
        self.inputs: dict[str, dict[str, Any]] = {}
        self.frozen: list[Node] = []
        wanted = project.inputs.add_start_end_for_seq
        self.marked = project.problem == "tagging" if wanted is None else wanted
        self.marked &= project.problem != "mrc"
        self.branches = {name: self._branch(name) for name in self._branch_names()}

    def _branch_names(self) -> list[str]:
        names = list(self._project.inputs.model_inputs)
        if self._project.problem != "mrc":
            return names
        if "passage" not in names or len(names) < 2:
            fault = 'mrc needs a branch named "passage", and one for the question. Add them.'
            raise self._project.fault(Inputs, "model_inputs", fault)
        names.remove("passage")
        return [names[0], "passage", *names[1:]]

    def _feature(self, name: str) -> Any:
        path = (*_ENTRY, "conf", name)
        kind: Any = _Pieces if name == "bpe" else _Table
        if name == "char":
            recurrent = self._project.source.at(path).get("type") == "LSTMCharEmbedding"
            kind = _CharLSTM if recurrent else _CharCNN
        return self._project.source.section(kind, path)

    def _limits(self) -> dict[str, int]:
        project, training = self._project, self._project.training
        key = "fixed_lengths" if training.fixed_lengths else "max_lengths"
        known = {*project.inputs.model_inputs, *(["word"] if training.fixed_lengths else [])}
        if training.fixed_lengths and training.max_lengths:
            project.source.warn(
                project.place(Training, "max_lengths"), "fixed_lengths replaces it."
            )
        lengths: dict[str, int] = getattr(training, key) or {}
        if project.problem == "tagging" and lengths:
            project.source.warn(project.place(Training, key), "tagging ignores this.")
            return {}
        for name in lengths.keys() - known:
            fault = f"no branch has this name, so it is ignored. {suggest(name, sorted(known))}"
            project.source.warn(project.place(Training, key, name), fault)
        return lengths

    def _branch(self, name: str) -> Tensor:
        project, parts = self._project, []
        features = {
            column: self._feature_of(column) for column in project.inputs.model_inputs[name]
        }
        real = [column for column, feature in features.items() if feature != "char"]
        words = [column for column in real if features[column] in ("word", "bpe")]
        text = next(iter(words or real), None) or self._spelt_by(next(iter(features)))
        self.inputs[name] = self._text(name, text, cut=set(real) <= {text})
        for column, feature in features.items():
            reads = name
            if column != text and feature != "char":
                reads = f"{name}_{feature}"
                self.inputs[reads] = self._column(reads, column) | {"aligned_with": name}
            block = Block(project.source, self._nodes, name, "", (*_ENTRY, "conf", feature))
            read = self._speller if feature == "char" else self._table
            part = read(block, reads, feature)
            parts.append(part if feature == "bpe" else replace(part, axes=(name,)))
        block = Block(project.source, self._nodes, name, "", _ENTRY)
        joined = block.concat(*parts)
        return block.add("Boundaries", joined) if self.marked else joined

    def _feature_of(self, column: str) -> str:
        for name, feature in self._features.items():
            if column in feature.cols:
                return name
        fault = (
            f"no feature of the Embedding has the column {quoted(column)}. Add it to its `cols`."
        )
        raise self._project.fault(Inputs, "model_inputs", fault)

    def _spelt_by(self, characters: str) -> str:
        """The column that a column of characters is made from."""
        columns = self._project.columns
        return next((c for c in columns if f"{c.split('_')[0]}_char" == characters), characters)

    def _column(self, name: str, column: str) -> dict[str, Any]:
        self._project.require_column("model_inputs", column)
        vocabulary = self._project.vocabulary
        cfg: dict[str, Any] = {"column": column} if column != name else {}
        cfg |= {"min_count": count} if (count := vocabulary.min_word_frequency) > 1 else {}
        return cfg | ({"max_vocab": limit} if (limit := vocabulary.max_vocabulary) else {})

    def _text(self, name: str, column: str, *, cut: bool) -> dict[str, Any]:
        """`cut` says that the text is raw, and not already tokenised."""
        project, cfg = self._project, self._column(name, column)
        steps = project.training.text_preprocessing or []
        clean = ["trim"] if project.problem == "mrc" else []  # its offsets count from there
        if clean := clean + [ours for theirs, ours in _CLEANING.items() if theirs in steps]:
            cfg["clean"] = clean
        if cut and project.problem != "tagging":
            language = project.chosen(Top, "language", project.top.language, _LANGUAGES)
            given = project.training.tokenizer or ("jieba" if language == "chinese" else "nltk")
            cfg["tokenizer"] = project.chosen(Training, "tokenizer", given, _TOKENIZERS)
            cfg |= {"stop_words": language} if "remove_stopwords" in steps else {}
        limit = self._lengths.get(name)
        return cfg | ({"max_length": limit, "truncate": True} if limit else {})

    def _table(self, block: Block, reads: str, feature: str) -> Tensor:
        cfg, inputs = self._features[feature], self._project.inputs
        options: dict[str, Any] = {"dim": cfg.dim}
        if feature == "bpe":
            options |= {"merges": cfg.bpe_path, "max_pieces": self._lengths.get(reads)}
        if feature == "word" and (vectors := self._project.paths.pre_trained_emb):
            binary = inputs.pretrained_emb_binary_or_text.lower() == "binary"
            options["vectors"] = vectors
            options["binary"] = binary and inputs.pretrained_emb_type.lower() != "glove"
            options["extra_words"] = _EVERY_WORD * inputs.involve_all_words_in_pretrained_emb
        table = block.add("Embedding", reads, role=feature, **options)
        if cfg.fix_weight:
            self.frozen.append(table.node)
        return replace(table, width=cfg.dim)

    def _speller(self, block: Block, reads: str, feature: str) -> Tensor:
        cfg = self._features[feature]
        options = {"char_dim": cfg.embedding_matrix_dim, "dropout": cfg.dropout}
        if self._project.training.fixed_lengths and "word" in self._lengths:
            options["max_characters"] = self._lengths["word"]
        if isinstance(cfg, _CharLSTM):
            ways = 1 + cfg.bidirect_flag
            options |= {"hidden_dim": cfg.dim // ways, "bidirectional": cfg.bidirect_flag}
            spelt = block.add("CharLSTM", reads, role=feature, **options)
            return replace(spelt, width=cfg.dim // ways * ways)
        options |= {"dim": cfg.dim, "window": cfg.window_size, "stride": cfg.stride}
        options |= {"padding": "valid", "activation": cfg.activation}
        dims, windows = as_list(cfg.dim), as_list(cfg.window_size)
        spelt = block.add("CharCNN", reads, role=feature, **options)
        return replace(spelt, width=sum(dims) * (1 if dims[1:] else len(windows)))
