"""What the screens offer and count, and how they fit a phone."""

import pytest

pytestmark = pytest.mark.slow

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)


def test_a_wholly_labelled_run_offers_its_probably_wrong_labels(site, wholly_labelled, tickets):
    run, wrong = wholly_labelled
    site.serve(run)
    tab = site.tab("results")
    tab.page.get_by_role("link", name="3 labels that may be wrong").click()
    expect(tab("#rows .doubted")).to_have_text(list(wrong.values()))
    expect(tab(".banner:visible")).to_have_count(0)
    tab.go("Label")
    decided = {}
    for keep in (True, False, False):
        row = tab.ready()
        expect(tab("#label .doubt")).to_contain_text(tickets[1][row - 1])
        expect(tab("#label .active .name")).to_have_text(wrong[row])
        decided[row] = wrong[row] if keep else tickets[1][row - 1]
        tab.keys.type("\n" if keep else f"{decided[row]}\n")
        expect(tab.saved).to_contain_text(f"Saved row {row}")
    expect(tab(".done h2")).to_have_text("You have seen every doubtful label")
    assert site.answers() == decided
    tab.keys.press("ArrowLeft")
    expect(tab.saved).to_contain_text(f"Undid row {row}")
    expect(tab("#label .doubt")).to_be_visible()


def test_results_say_how_many_more_random_labels_an_estimate_needs(site, trained):
    site.serve(trained)
    expect(site.tab("results")(".basis")).to_contain_text("at least 1 more row drawn at random")


def test_the_random_labels_that_are_needed_count_down(site, grouped):
    site.serve(grouped)
    tab = site.tab()
    for _ in range(2):  # a chosen row, then a random one
        row = tab.ready()
        tab.keys.press("1")
        expect(tab.saved).to_contain_text(f"Saved row {row}")
    tab.go("Results")
    expect(tab(".basis")).to_contain_text(
        "at least 9 more rows drawn at random. The Label screen has 11"
    )


def test_a_row_is_found_by_its_number_or_without_accents(site, wholly_labelled):
    site.serve(wholly_labelled[0])
    tab = site.tab("rows")
    for typed, rows in (
        ("cafe", ["5"]),
        ("170", ["170"]),
        ("ZOE strasse", ["5"]),
        ("row 31", ["31"]),
        ("9", ["9", "5"]),
        ("párcel onerror", []),
    ):
        tab("#rows input").fill(typed)
        expect(tab("#rows td:first-child")).to_have_text(rows)


def test_filters_outlast_a_reload_and_going_back(site, trained):
    site.serve(trained)
    tab = site.tab("rows")
    tab("#rows input").fill("e")
    tab("[name=order]").select_option("unsure")
    tab("[name=status]").select_option("unlabelled")
    expect(tab(".pages span")).to_contain_text("of 153 texts")
    tab.page.get_by_role("button", name="Next").click()
    expect(tab(".pages span")).to_contain_text("51 to 100")
    listed = tab("#rows .words").all_text_contents()
    for come_back in (tab.page.go_back, lambda: tab.go("All rows")):
        tab.go("Classes")
        come_back()
        tab.page.reload()
        expect(tab("#rows .words")).to_have_text(listed)
        expect(tab("#rows input")).to_have_value("e")
        expect(tab("[name=order]")).to_have_value("unsure")


@pytest.mark.parametrize(
    ("address", "shown"),
    [("#classes", "#classes td a"), ("#rows?words=zzz", ".pages span:has-text('No text')")],
)
def test_a_link_is_followed_though_the_list_is_drawn_at_that_moment(site, trained, address, shown):
    site.serve(trained)
    tab = site.tab("rows?words=e")
    expect(tab(".pages span")).to_contain_text("1 to 50")
    # The address changes at once, and the page hears of it later.
    tab.page.evaluate(
        "async (address) => { const { redraw } = await import('/static/drawing.js');"
        " location.hash = address; await redraw() }",
        address,
    )
    assert tab.page.evaluate("location.hash") == address
    expect(tab(shown).first).to_be_visible()


def test_a_count_on_classes_is_that_of_the_list_behind_it(site, grouped):
    site.serve(grouped)
    tab = site.tab()
    tab.ready()
    tab.keys.press("Enter")
    expect(tab.saved).to_contain_text("Saved")
    tab.go("All rows")
    tab("#rows input").fill("a filter from before")
    tab.go("Classes")
    expect(tab("#classes td a")).to_have_count(6)
    for place, count in enumerate(tab("#classes td a").all_inner_texts()):
        tab("#classes td a").nth(place).click()
        expect(tab(".pages span")).to_contain_text(f"of {count} text" if int(count) else "No text")
        tab.page.go_back()


def test_nothing_covers_the_highlighted_class_or_the_buttons_on_a_phone(
    site, trained, end_retraining
):
    site.serve(trained)
    tab = site.tab()
    tab.page.set_viewport_size({"width": 375, "height": 667})

    def check(card):
        for part in tab(f"{card} :is(.active, .actions button):visible").all():
            expect(part).to_be_in_viewport(ratio=0.95)
            assert part.evaluate(
                "part => { const { top, bottom } = part.getBoundingClientRect();"
                " return [...document.querySelectorAll('footer p, .banner')].every((message) => {"
                " const box = message.getBoundingClientRect();"
                " return !box.height || box.top >= bottom || box.bottom <= top }) }"
            )

    for name in ("first", "second", "third", "fourth", "fifth"):
        tab.ready()
        tab.keys.type(f"{name} new class with a name that is long enough for two lines\n")
        expect(tab.saved).to_contain_text(f"{name} new")
    tab("#retrain").click()
    expect(tab("#training")).to_be_visible()
    for _ in range(8):
        tab.keys.press("ArrowDown")
    with tab.failing("answer"):
        tab.keys.press("1")
        expect(tab.problem).to_be_visible()
    check("#label")
    tab.go("All rows")
    tab("#rows .chip").nth(3).click()  # a long text
    tab.ready()
    check("dialog")


def test_results_draw_each_share_beside_the_plain_count(site, wholly_labelled):
    site.serve(wholly_labelled[0])
    shares = site.tab("results")(".shares")
    expect(shares).to_contain_text("the shares are exact")
    expect(shares.locator(".dot")).to_have_count(3)
    expect(shares.get_by_role("row").filter(has_text="login")).to_contain_text("61 (33.2%)33.2%")
