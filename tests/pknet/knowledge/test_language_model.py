import pytest

from pknet.knowledge import Knowledge, explain, look_up

LOOKS = "Small round cells with dark nuclei."


class Scripted:
    def __init__(self, reply, name="scripted"):
        self.reply, self.name, self.prompts = reply, name, []

    def complete(self, prompt):
        self.prompts.append(prompt)
        return self.reply


class SmolLM:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"

    def __init__(self):
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(self.name)
        self.model = AutoModelForCausalLM.from_pretrained(self.name)
        self.replies = []

    def complete(self, prompt):
        inputs = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        output = self.model.generate(**inputs, max_new_tokens=60, do_sample=False)
        written = output[0, inputs["input_ids"].shape[1] :]
        self.replies.append(self.tokenizer.decode(written, skip_special_tokens=True))
        return self.replies[-1]


def test_without_a_model_the_glossary_explains():
    assert explain("necrosis near zzyzx cells") == look_up("necrosis")


@pytest.mark.parametrize(
    "reply",
    [
        f"Sure! Here is a description:\n\n**Lymphocytes**: {LOOKS} I hope this helps.",
        f'<think>Large pale cells, maybe, or not.</think> "{LOOKS}"',
        f"Certainly.\n- {LOOKS[:-1]}\n- More",
    ],
)
def test_chatter_is_stripped(reply):
    assert explain("lymphocytes", Scripted(reply)) == (Knowledge("lymphocytes", LOOKS, "scripted"),)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Lymphocytes.",
        "I'm sorry, I cannot see any cells here.",
        "dark cells " * 30,
        "Yes it is.",
    ],
)
def test_a_useless_reply_gives_way_to_the_glossary(reply):
    assert explain("lymphocytes", Scripted(reply)) == look_up("lymphocytes")


def test_the_model_is_asked_about_terms_that_the_glossary_lacks():
    known = explain("find the Merkel cells near fat", Scripted(LOOKS))
    assert [entry.term for entry in known] == ["Merkel cells", "fat"]


def test_replies_are_cached_by_model_and_term(tmp_path):
    model, other = Scripted(LOOKS), Scripted(LOOKS, "other")
    explain("lymphocytes", model, tmp_path)
    explain("Lymphocytes near fat", model, tmp_path)
    explain("fat", other, tmp_path)
    assert (len(model.prompts), len(other.prompts)) == (2, 1)


@pytest.mark.parametrize("damage", [b"", b"\xff{", b"[]", b'{"version": 0, "reply": "Old."}'])
def test_a_damaged_entry_is_rewritten(tmp_path, damage):
    first = explain("fat", Scripted(LOOKS), tmp_path)
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage)
    assert explain("fat", Scripted(LOOKS), tmp_path) == first
    assert entry.read_bytes() == whole


def test_a_cache_that_cannot_be_written_loses_no_answer(tmp_path):
    (tmp_path / "file").touch()
    assert explain("fat", Scripted(LOOKS), tmp_path / "file")[0].looks == LOOKS


@pytest.mark.slow
def test_a_real_model_is_asked_once_and_credited(tmp_path):
    model = SmolLM()
    (known,) = explain("lymphocytes", model, tmp_path)
    assert known.source == model.name
    assert known.looks[1:-1] in " ".join(model.replies[0].split())
    assert explain("lymphocytes", model, tmp_path) == (known,)
    assert len(model.replies) == 1
