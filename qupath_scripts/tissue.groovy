// Outlines the classes of tissue.
//   QuPath script -i SLIDE tissue.groovy --args server=HOST:PORT
// Its own arguments:
//   classes    those to outline, as in Epithelium;Necrosis
// docs/qupath-scripting.md lists the shared arguments. For Run > Run for project, give them all here.
def arguments = ['model=', 'scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('tissue', this, arguments)
