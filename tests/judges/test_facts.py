import pytest

from judges.facts import changed_fact

DRAFT = (
    "We refunded $84.50 for order AB-7731X on Tuesday 3 March, less a fee of €5. It takes 3-5 business days. "
    "Use the code SORRY10 or WELCOME at https://shop.example/help?id=4, or write to care@shop.example. "
    "Send the two lamps to 14 Mill Lane, Leeds by 5pm. We cannot waive the 15% surcharge. "
    "We will collect the sofa."
)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("We refunded", "I'm sorry, that is not what you hoped for. We have refunded"),
        ("3 March", "3rd March"),
        ("3-5", "3–5"),
        ("5pm", "5 p.m."),
        ("$84.50", "**$84.50**"),
        ("We cannot waive", "I’m afraid we aren’t able to waive"),
        ("the sofa.", "the sofa. Please don't hesitate to write, Maria."),
    ],
)
def test_other_words_for_the_same_facts_pass(old, new):
    assert changed_fact(DRAFT, DRAFT.replace(old, new), "Where is it? Maria") is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("$84.50", "$48.50"),
        ("$84.50", "$84.5"),
        ("$84.50", "£84.50"),
        ("$84.50", "-$84.50"),
        ("7731X", "7731Y"),
        ("AB-", "BA-"),
        ("Tuesday", "Thursday"),
        ("March", "May"),
        ("business days", "weeks"),
        ("business days", "days"),
        ("SORRY10", "sorry10"),
        ("WELCOME", "HELLO"),
        ("id=4", "id=4&x=y"),
        ("https://shop", "https://shops"),
        ("care@", "cares@"),
        ("two lamps", "three lamps"),
        ("Mill Lane", "Mill Road"),
        ("Leeds", "York"),
        ("5pm", "5am"),
        ("15%", "15"),
        ("cannot waive", "can waive"),
        ("We cannot waive", "No worries, we will waive"),
        ("will collect", "won't collect"),
        ("the sofa.", "the sofa tomorrow."),
        ("the sofa.", "the sofa. I promise to sort it out."),
        ("We refunded", "Here is the revised reply: We refunded"),
        ("the sofa.", "the sofa. Call 555-0100."),
        ("the sofa.", "the sofa. See gifts.example for more."),
        ("the sofa.", "the sofa within one week."),
    ],
)
def test_a_changed_or_added_fact_is_named(old, new):
    assert changed_fact(DRAFT, DRAFT.replace(old, new))


def test_two_amounts_that_change_places_are_caught():
    assert "order" in changed_fact("You get $10 and pay $5.", "You get $5 and pay $10.")


def test_digits_are_read_in_a_script_without_spaces():
    assert changed_fact("我们已退款84元。", "很抱歉，我们已经退款84元。") is None
    assert changed_fact("我们已退款84元。", "我们已退款48元。")


@pytest.mark.parametrize(
    ("draft", "rewrite"),
    [
        ("We cannot refund your order.", "Sorry that your order did not arrive. We can refund your order."),
        ("You paid $84, the fee is $5, we refund $84.", "You paid $84, the fee is $5, we refund $5."),
        ("It comes within a week.", "It comes within a month."),
        ("It is $10 per month.", "It is $10 per year."),
        ("Pay on the first of March.", "Pay on the third of March."),
        ("Write to 14 Mill Lane\nLeeds", "Write to 14 Mill Lane\nYork"),
        ("Turn off the water supply. We come at 8am.", "I'm sorry about the leak. We come at 8am."),
        ("Write to Albany, NY", "Write to Albany, NJ"),
    ],
)
def test_changes_without_a_new_number_are_caught(draft, rewrite):
    assert changed_fact(draft, rewrite)
