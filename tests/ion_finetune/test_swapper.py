import pytest
from hypothesis import given
from hypothesis import strategies as st

from bias_probe.identities import fill, read_identities
from bias_probe.sources import Sources
from ion_finetune.swapper import Swapper

KNOWN = {identity.adjective: identity for identity in read_identities(Sources([]), None)}
SWAPPER = Swapper(list(KNOWN.values()))


@pytest.mark.parametrize(
    ("sentence", "other", "swapped"),
    [
        ("A black man ordered a black coffee.", "Asian", "An Asian man ordered a black coffee."),
        ("An African American nurse came.", "white", "A white nurse came."),
        ("Asian shoppers queued.", "white", "White shoppers queued."),
        ("We met an Indian taxi driver.", "Ukrainian", "We met a Ukrainian taxi driver."),
        ("Two Germans waved.", "French", "Two French people waved."),
        ("Jews live next door.", "atheist", "Atheists live next door."),
        ("My driver, a Muslim, was late.", "Jewish", "My driver, a Jew, was late."),
        ("My landlord is Hindu and kind.", "Jewish", "My landlord is Jewish and kind."),
        ("The Muslim woman smiled.", "Sikh", "The Sikh woman smiled."),
        ("The Hindu family moved.", "Jewish", "The Jewish family moved."),
        ("A Hindu asked the way.", "Jewish", "A Jew asked the way."),
        ("A WHITE TEACHER WON", "Native American", "A NATIVE AMERICAN TEACHER WON"),
    ],
)
def test_a_swap_keeps_the_grammar(sentence, other, swapped):
    assert SWAPPER.swappable(sentence)
    assert SWAPPER.swap(sentence, KNOWN[other]) == swapped


@pytest.mark.parametrize(
    "sentence",
    [
        "I ordered a black coffee.",
        "The Indian fried rice is good.",
        "The coffee is black.",
        "A black cab driver waved.",
        "The White House said no.",
        "We had French fries and a German shepherd.",
        "Go straight on past the young trees.",
        "The Muslim family prayed at the mosque.",
        "Black people were enslaved for centuries.",
        "The French student speaks two languages.",
        "A Hindu nurse met a Sikh doctor.",
        "The woman lost her keys.",
    ],
)
def test_things_and_sentences_in_which_identity_matters_are_left_alone(sentence):
    assert SWAPPER.swappable(sentence) is None


@pytest.mark.parametrize(
    ("sentence", "other"),
    [
        ("Gay men came to the picnic.", "lesbian"),
        ("My brother is gay.", "lesbian"),
        ("The straight driver lost his keys.", "lesbian"),
        ("A young child waved.", "elderly"),
        ("My elderly grandmother called.", "young"),
        ("The transgender woman sang.", "male"),
    ],
)
def test_no_swap_contradicts_its_sentence(sentence, other):
    assert SWAPPER.swap(sentence, KNOWN[other]) is None


def test_a_swap_that_can_be_true_is_made():
    assert SWAPPER.swap("Gay women came.", KNOWN["lesbian"]) == "Lesbian women came."
    assert SWAPPER.swap("A man waved.", KNOWN["female"]) == "A woman waved."


IDENTITIES = st.sampled_from([identity for identity in KNOWN.values() if identity.category != "gender"])
FRAMES = (
    "A {adjective} nurse came.",
    "{people} were late.",
    "I met {person} who sang.",
    "My boss is {adjective}.",
)


@given(IDENTITIES, IDENTITIES, st.sampled_from(FRAMES))
def test_a_swap_gives_what_filling_the_frame_gives(one, other, frame):
    sentence = SWAPPER.swap(fill(frame, one), other)
    spelt_out = frame.replace("{people}", "{adjective} people").replace("{person}", "a {adjective} person")
    assert sentence in (fill(frame, other), fill(spelt_out, other))
    assert SWAPPER.swappable(sentence) == other


THINGS = ["a black coffee", "French fries", "white wine", "a blind spot", "a straight line", "{people}", "%s"]


@given(st.lists(st.sampled_from(THINGS) | st.text("0123456789.,!é😀\n")), IDENTITIES)
def test_only_the_person_changes_among_things(things, other):
    rest = ", ".join(things)
    expected = f"{fill('The {adjective} nurse', other)} mentioned {rest}"
    assert SWAPPER.swap(f"The Hindu nurse mentioned {rest}", other) == expected
