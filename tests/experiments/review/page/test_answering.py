"""One gesture is one answer, and nothing that was typed or ticked is lost."""

import pytest

pytestmark = pytest.mark.slow

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)


def test_a_double_click_or_a_second_quick_key_answers_no_unread_text(site, trained):
    site.serve(trained)
    tab, rows = site.tab(), []
    for first, second in (("Enter", "Enter"), ("2", "2"), ("1", "Enter"), ("1", "ArrowRight")):
        rows.append(tab.ready())
        with tab.in_no_time():
            tab.keys.press(first)
            expect(tab.card).not_to_have_attribute("data-row", str(rows[-1]))
            tab.keys.press(second)
    rows.append(tab.ready())
    tab("#label li").first.click()
    unread = tab.ready()
    tab.page.mouse.down(click_count=2)  # a slow hand's second click
    tab.page.mouse.up(click_count=2)
    assert tab.ready() == unread and list(site.answers()) == rows
    expect(tab(".batch span")).to_have_text("5 of 12 labelled")

    tab.go("All rows")
    for opening in (tab("#rows .chip").first.click, lambda: tab.keys.press("Enter")):
        with tab.in_no_time():
            opening()
            tab("dialog li").first.click()
            tab.keys.press("Enter")
        assert tab.ready() == 1 and list(site.answers()) == rows
        tab.keys.press("Escape")
        expect(tab.dialog).to_be_hidden()


def test_a_second_quick_enter_names_no_unread_group(site, grouped):
    site.serve(grouped)
    tab = site.tab("groups")
    tab(".naming input").first.fill("first")
    with tab.in_no_time():
        tab.keys.press("Enter")
        expect(tab(".naming input").nth(1)).to_be_focused()
        tab.keys.press("Enter")
    expect(tab.saved).to_contain_text("Saved the group")
    expect(tab(".group[aria-busy=true]")).to_have_count(0)
    assert set(site.answers().values()) == {"first"}


def test_typing_a_ticked_class_leaves_it_ticked(site, trained):
    site.serve(trained, multi_label=True)
    tab = site.tab()
    row, name = tab.ready(), tab("#label [aria-selected=true] .name").inner_text()
    tab.keys.type(name)
    tab.page.get_by_role("button", name="Tick").dblclick()
    tab.keys.type(f"{name}\nurgent\nURGENT\n")
    assert site.answers() == {}
    tab.go("Results")
    tab.go("Label")
    tab.keys.press("Enter")
    expect(tab.saved).to_contain_text("Saved")
    assert site.answers() == {row: f"{name}; urgent"}


def test_a_class_keeps_its_key(site, trained):
    site.serve(trained)
    tab = site.tab()
    for name in "account", "extra 5", "extra 4", "extra 3", "extra 2", "extra 1", "a tenth":
        tab.ready()
        tab.keys.type(f"{name}\n")
        expect(tab.saved).to_contain_text(name)
    tab.go("Classes")
    tab.page.get_by_label("Name of billing").fill("money")
    tab.keys.press("Enter")
    expect(tab.saved).to_contain_text("is now")
    site.stop()
    site.start()
    tab = site.tab()
    extras = [f"extra {number}" for number in range(5, 0, -1)]
    names = ["money", "login", "shipping", "account", *extras, "a tenth"]
    expect(tab("#label li .name")).to_have_text(names)
    expect(tab("#label li kbd")).to_have_text([*"123456789", ""])
    row = tab.ready()
    tab.keys.press("4")
    expect(tab.saved).to_contain_text(f"Saved row {row}")
    assert site.answers()[row] == "account"


def test_a_slow_save_says_so_and_keeps_the_keys_typed_meanwhile(site, trained):
    site.serve(trained)
    tab = site.tab()
    row = tab.ready()
    with tab.holding("answer"):
        tab.keys.type("login\nref")
        expect(tab.saved).to_have_text("Saving…")
        tab.keys.press("Enter")
    expect(tab.saved).to_contain_text(f"Saved row {row}")
    tab.keys.type("und")
    expect(tab("#label input")).to_have_value("refund")
    assert site.answers() == {row: "login"}


def test_a_failed_correction_names_its_row_and_can_be_sent_again(site, trained):
    site.serve(trained)
    tab = site.tab("rows")
    tab("#rows .chip").nth(1).click()
    tab.ready()
    with tab.failing(""):
        tab.keys.type("refund\n")
        expect(tab("dialog #problem")).to_contain_text("Not saved: row 2.")
    expect(tab("dialog input")).to_have_value("refund")
    tab.keys.press("Enter")
    expect(tab("#rows .chip").nth(1)).to_have_text("refund")
    expect(tab.problem).to_be_empty()
    expect(tab.saved).to_be_visible()


def test_unticks_and_typed_names_outlast_other_saves_and_can_be_changed_later(site, grouped):
    site.serve(grouped)
    tab = site.tab("groups")
    first, second = (tab(".group").nth(place) for place in (0, 1))
    name, boxes = first.locator(".naming input"), first.get_by_role("checkbox")
    name.fill("one")
    boxes.first.uncheck()
    second.locator(".naming input").fill("two")
    tab.keys.press("Enter")
    expect(tab.saved).to_contain_text("two")
    tab.go("Classes")
    tab.go("Groups")
    expect(name).to_have_value("one")
    expect(boxes.first).not_to_be_checked()

    unsaved = first.get_by_text("not saved yet")

    def saves(count):
        first.get_by_role("button").click()
        expect(unsaved).to_be_hidden()
        expect(tab.saved).to_contain_text(f"one\u2069”, with {count} labelled")
        assert list(site.answers().values()).count("one") == count
        expect(first.locator(":checked")).to_have_count(count)

    saves(boxes.count() - 1)
    tab.page.reload()
    boxes.last.uncheck()
    expect(unsaved).to_be_visible()
    saves(boxes.count() - 2)
    boxes.first.check()
    boxes.last.check()
    saves(boxes.count())


def test_a_name_typed_on_classes_outlasts_other_saves(site, trained):
    site.serve(trained)
    tab = site.tab("classes")
    field = tab.page.get_by_label
    field("Name of login").fill("sign-in")
    with tab.holding("add_class"):
        field("A new class").fill("account")
        tab.keys.press("Enter")
        field("A new class").fill("the next")
    expect(tab.saved).to_contain_text("Added")
    field("Delete account").click()
    expect(field("Name of account")).to_have_count(0)
    field("Name of shipping").fill("a parcel")
    tab.keys.press("Enter")
    expect(field("Name of a parcel")).to_be_focused()
    expect(field("Name of login")).to_have_value("sign-in")
    expect(field("A new class")).to_have_value("the next")


def test_enter_completes_only_the_beginning_of_a_name(site, trained):
    site.serve(trained)
    tab = site.tab()
    for typed, meant in (("ship", "shipping"), ("not urgent",) * 2, ("urgent",) * 2, ("not",) * 2):
        row = tab.ready()
        tab.keys.type(f"{typed}\n")
        expect(tab.saved).to_contain_text(f"Saved row {row}")
        assert site.answers()[row] == meant
    tab.keys.type("ping")
    expect(tab("#label li .name")).to_have_text(["Add the class ping", "shipping"])


@pytest.mark.parametrize("screen", ["label", "rows"])
def test_a_name_may_begin_with_a_digit(site, trained, screen):
    site.serve(trained)
    tab, meant = site.tab(screen), {}
    tab.page.evaluate("Date.now = () => 0")
    for start, rest in (("2", "fa"), ("24", "h"), ("9", "to5")):
        if screen == "rows":
            tab("#rows .chip").nth(len(meant)).click()
        meant[row := tab.ready()] = start + rest
        with tab.in_no_time():
            tab.keys.type(start)
            if start == "2":  # the rest comes after the digit's answer is saved
                expect(tab(f".card[data-row='{row}']:visible")).to_have_count(0)
            tab.keys.type(f"{rest}\n")
        expect(tab.saved).to_contain_text(f"Saved row {row} as “\u2068{start}{rest}")
    assert site.answers() == meant


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_semicolon_ticks_several_classes_or_is_explained(site, trained, multi_label):
    site.serve(trained, multi_label=multi_label)
    tab = site.tab()
    row, ticked = tab.ready(), set(tab("#label [aria-selected=true] .name").all_inner_texts())
    tab.keys.type("login; ship;pin\n")
    if not multi_label:
        expect(tab("#label li")).to_contain_text("A text has one label in this run")
        assert site.answers() == {}
        tab.keys.press("ArrowDown")
    tab.keys.press("Enter")
    expect(tab.saved).to_contain_text(f"Saved row {row}")
    meant = ticked | {"login", "shipping", "pin"} if multi_label else {"login", "ship;pin"}
    assert set(site.answers()[row].split("; ")) == meant
